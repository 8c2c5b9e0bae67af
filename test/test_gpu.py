"""`make gpu` runs these tests. `runtime/` tests the same code on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from uw_enhance import Enhancer
from uw_enhance.frame import Frame, PixelFormat
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.runtime.transfer import MAX_PINNED_RESULTS

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.fixture(scope="module")
def gpu():
    return Enhancer()


def test_default_device_is_gpu(gpu):
    assert (gpu.device, gpu.fallback_reason) == ("cuda", None)


@pytest.mark.parametrize("resolution", ["guided", "native"])
@pytest.mark.parametrize("model", ["lite", "metaue", "mtur"])
def test_gpu_agrees_with_cpu(model, resolution, scene):
    cpu, gpu = (Enhancer(model, device, resolution=resolution) for device in ("cpu", "cuda"))
    for image in (scene, scene[:201, :133], scene[..., 1], scene[::-1], scene[:1, :1]):
        expected, result = cpu(image), gpu(image)
        assert compute_psnr(result.image, expected.image) > 40
        assert np.abs(result.transmission - expected.transmission).mean() < 0.01


def test_size_and_format_change_in_mid_stream(gpu, lite, scene):
    streams = gpu.stream(), lite.stream()
    formats = [PixelFormat(bgr, bits) for bgr in (False, True) for bits in (8, 12)]
    for size in [(1920, 1080), (33, 17), (641, 479)]:
        for source, target in zip(formats, formats[::-1], strict=True):
            frame = Frame(Frame(cv2.resize(scene, size)).convert(source), source)
            actual, expected = (stream.process_frame(frame, 0, target).image for stream in streams)
            assert np.abs(actual.astype(int) - expected).max() <= target.max_value / 127


def test_cuda_tensor_returns_cuda_tensor(gpu, scene):
    result = gpu(torch.tensor(scene).cuda())
    assert result.image.is_cuda
    assert compute_psnr(result.image.cpu().numpy(), gpu(scene).image) > 45


def test_retained_results_stay_valid_and_unpinned(gpu, scene):
    results = [gpu(np.roll(scene, shift, 1)) for shift in range(20)]
    for shift, result in enumerate(results):
        expected = gpu(np.roll(scene, shift, 1))
        assert np.array_equal(result.image, expected.image)
        assert np.array_equal(result.transmission, expected.transmission)
    pinned_count = sum(torch.from_numpy(result.image).is_pinned() for result in results)
    assert 0 < pinned_count <= MAX_PINNED_RESULTS


def test_models_load_concurrently_while_frames_are_processed(gpu, scene):
    expected = gpu(scene).image
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(Enhancer, model, "cuda:0") for model in ("lite", "mtur")]
        while not all(future.done() for future in futures):
            assert np.array_equal(gpu(scene).image, expected)
    assert compute_psnr(futures[0].result()(scene).image, expected) > 50
    assert futures[1].result().device == "cuda:0"


def test_strength_zero_is_exact_for_16_bits(gpu, scene):
    image = scene.astype(np.uint16) * 256 + 77
    assert np.array_equal(gpu(image, strength=0).image, image)


@pytest.mark.parametrize(
    ("name", "stage_name"), [("mtur_paper", "fit"), ("metaue_ablation", "pretrain")]
)
def test_captured_training_agrees_with_cpu(name, stage_name, data_directory, tmp_path):
    """These recipes have no dropout, whose random numbers differ between devices."""
    from uw_training.checkpoint import Checkpoint
    from uw_training.distributed import DistributedContext
    from uw_training.recipe import load_recipe
    from uw_training.trainer import CHECKPOINT_FILE, train_stage

    losses = []
    for device, step_count in (("cpu", 1), ("cpu", 20), ("cuda", 20)):
        overrides = [f"{stage_name}.steps={step_count}", "model.size=32", "data.validation=0.25"]
        recipe, output = load_recipe(name, overrides), tmp_path / str(len(losses))
        train_stage(recipe, stage_name, data_directory, output, DistributedContext(device))
        losses.append(Checkpoint.read(output / CHECKPOINT_FILE).best_loss)
    initial, expected, actual = losses
    assert abs(actual - expected) < (initial - expected) / 4
