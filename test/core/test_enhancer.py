from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from skimage import data

from uw_enhance import Enhancer, InputError
from uw_enhance.frame import Frame
from uw_enhance.models.metadata import read_metadata
from uw_enhance.models.serialization import load_network, save_network
from uw_enhance.quality import sanity_checks
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.runtime import torch_backend
from uw_enhance.runtime.devices import find_cuda_error

MODES = [("lite", "guided"), *((m, r) for m in ("metaue", "mtur") for r in ("guided", "native"))]


@pytest.fixture(scope="module", params=MODES, ids="-".join)
def enhancer(request):
    return Enhancer(request.param[0], "cpu", resolution=request.param[1])


@pytest.mark.parametrize("shape", [(1, 1, 3), (37, 53, 3), (240, 320, 3), (3, 200), (50, 41)])
def test_every_model_accepts_any_size(enhancer, shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    result = enhancer(image)
    assert (result.image.shape, result.image.dtype) == (shape, np.uint8)
    for values in (result.transmission, result.background_light):
        assert (values.shape, values.dtype) == ((64, 64, 3), np.float32)
        assert 0 <= values.min() <= values.max() <= 1


def test_every_model_improves_psnr_against_ground_truth(enhancer, stereo):
    ground_truth = data.stereo_motorcycle()[0][::2, ::2]
    raw = stereo[0][::2, ::2]
    assert compute_psnr(enhancer(raw).image, ground_truth) > compute_psnr(raw, ground_truth) + 2


def test_strength_zero_is_exact(enhancer, scene):
    assert np.array_equal(enhancer(scene, strength=0).image, scene)
    high_depth = scene.astype(np.uint16) * 256 + 77
    assert np.array_equal(enhancer(high_depth, strength=0).image, high_depth)


def test_calls_are_stateless_and_results_stay_valid(enhancer, scene):
    first = enhancer(scene)
    expected = [first.image.copy(), first.transmission.copy(), first.background_light.copy()]
    enhancer(255 - scene)
    for result in (first, enhancer(scene)):
        arrays = result.image, result.transmission, result.background_light
        assert all(map(np.array_equal, arrays, expected))


@pytest.mark.parametrize(
    "color", [sanity_checks.OPEN_WATER, (3, 40, 20), (60, 200, 190), (150, 140, 60)]
)
def test_noise_in_uniform_frame_is_not_amplified(enhancer, color):
    frame = sanity_checks.generate_noisy_frame(color)
    assert (enhancer(frame).image.std((0, 1)) / frame.std((0, 1))).mean() <= 2


def test_uniform_black_frame_stays_black(enhancer):
    assert enhancer(sanity_checks.generate_noisy_frame(sanity_checks.BLACK)).image.mean() <= 15


def test_lite_preserves_in_air_photographs(lite):
    photographs = data.astronaut(), data.coffee(), data.chelsea(), data.stereo_motorcycle()[0]
    assert (
        np.mean([compute_psnr(lite(photograph).image, photograph) for photograph in photographs])
        >= 30
    )


def test_lite_transmission_decreases_with_range(lite, stereo):
    left, _, disparity = stereo
    transmission = cv2.resize(lite(left).transmission.mean(2), disparity.shape[::-1])
    known = np.isfinite(disparity)
    assert np.corrcoef(transmission[known], disparity[known])[0, 1] > 0.5


def test_sixteen_bits_keep_their_precision(lite, scene):
    ramp = scene.astype(np.uint16) * 256
    ramp[0, :256] = 20000 + np.arange(256)[:, None]  # all within two 8-bit levels
    assert len(np.unique(lite(ramp).image[0, :256, 1])) > 100


@pytest.mark.parametrize("model", ["metaue", "mtur"])
def test_native_mode_is_the_networks_own_output(model, scene):
    with torch.no_grad():
        eager = load_network(read_metadata(model))(torch.tensor(scene).permute(2, 0, 1)[None] / 255)
    expected = (eager.image[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().numpy()
    assert compute_psnr(Enhancer(model, "cpu", resolution="native")(scene).image, expected) >= 40


def test_native_mode_rejects_frame_that_exceeds_memory(scene, monkeypatch):
    monkeypatch.setattr(
        torch_backend.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**6)
    )
    with pytest.raises(InputError, match="use guided"):
        Enhancer("mtur", "cpu", resolution="native")(scene)


@pytest.mark.parametrize(
    "image",
    [
        None,
        [[1, 2]],
        np.zeros((4, 4, 3), "f"),
        np.zeros((4, 4, 4), "u1"),
        np.zeros((0, 4, 3), "u1"),
        np.broadcast_to(np.uint8(0), (8001, 8000, 3)),
        torch.zeros(4, 4, 3, dtype=torch.uint8),
    ],
    ids=lambda image: str(getattr(image, "shape", image)),
)
def test_invalid_frames_are_rejected(lite, image):
    with pytest.raises(InputError):
        lite(image)


def test_output_is_independent_of_memory_order(lite, scene):
    expected = lite(scene).image
    for view in (
        np.asfortranarray(scene),
        scene[::-1, ::-1].copy()[::-1, ::-1],
        Frame(scene),
    ):
        assert np.array_equal(lite(view).image, expected)


@pytest.mark.parametrize(("model", "resolution"), [("lite", "guided"), ("mtur", "native")])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_reversed_view_of_a_bgr_image_gives_rgb(scene, model, resolution, dtype):
    enhancer = Enhancer(model, "cpu", resolution=resolution)
    rgb = scene[:48, :64].astype(dtype) * (np.iinfo(dtype).max // 255)
    output = enhancer(rgb[..., ::-1].copy()[..., ::-1]).image
    assert output.dtype == dtype
    assert output.flags.c_contiguous
    # The kernel sums the channels in memory order, which can change the rounding.
    assert np.abs(output.astype(int) - enhancer(rgb).image).max() <= 1


def test_unknown_model_and_device_are_reported():
    with pytest.raises(InputError, match="unknown model 'lit'"):
        Enhancer("lit")
    with pytest.raises(InputError, match="unknown device 'gpu'"):
        Enhancer(device="gpu")
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        Enhancer(device="cuda:99")
    assert Enhancer().device == ("cpu" if find_cuda_error() else "cuda")


def test_invalid_weights_files_are_rejected(tmp_path):
    path, weights = tmp_path / "bad.safetensors", read_metadata("lite")
    path.write_bytes(weights.path.read_bytes()[:5000])
    with pytest.raises(InputError, match="not a uw_enhance weights file"):
        Enhancer(path)
    save_file(load_file(weights.path), path, {"format_version": "99"})
    with pytest.raises(InputError, match="upgrade"):
        Enhancer(path)
    network = load_network(weights)
    network.matrix_head.bias.data[0] = torch.nan
    save_network(network, path, [])
    with pytest.raises(InputError, match="NaN"):
        Enhancer(path, "cpu")
