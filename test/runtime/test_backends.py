import numpy as np
import pytest
import torch
from capture_check import CaptureCheck

from uw_enhance import Enhancer, enhancer
from uw_enhance.correction.apply_numba import compile_kernel
from uw_enhance.correction.apply_torch import compute_thumbnail
from uw_enhance.frame import Frame, PixelFormat
from uw_enhance.models.metadata import BUNDLED_MODELS, read_metadata
from uw_enhance.models.serialization import build_network, load_network, save_network
from uw_enhance.paths import get_bundled_path
from uw_enhance.runtime.graph_rewrites import replace_group_norms
from uw_enhance.runtime.torch_backend import TorchBackend
from uw_enhance.runtime.transfer import MAX_PINNED_RESULTS, Transfer
from uw_training.recipe import load_recipe

RECIPES = sorted(path.stem for path in get_bundled_path("config/recipes").glob("*.yaml"))


@pytest.mark.parametrize(
    "function", [lambda x: x[[0, 2]], lambda x: x.sum().item(), lambda x: x[x > 0]]
)
def test_capture_check_detects_host_access(function):
    values = torch.ones(3)
    with pytest.raises(AssertionError), CaptureCheck():
        function(values)


def check_capturable(path):
    weights = read_metadata(path)
    backend = TorchBackend(weights, "cpu")
    thumbnail = torch.rand(weights.settings.size, weights.settings.size, 3)
    with CaptureCheck():
        assert backend.run_network(thumbnail).ndim == 1


@pytest.mark.parametrize(
    "model", [*BUNDLED_MODELS, *get_bundled_path("test/stored").glob("weights-*.safetensors")]
)
def test_stored_networks_can_be_captured(model):
    check_capturable(model)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipes_network_can_be_captured(name, tmp_path):
    overrides = ["model.size=32", *(["model.widths=[4,4,4,4,4]"] if "metaue" in name else [])]
    save_network(build_network(load_recipe(name, overrides).model), tmp_path / "weights", [])
    check_capturable(tmp_path / "weights")


@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_bundled_graph_agrees_with_weights(model, scene):
    """If this fails after a change to a network, run `make graphs`."""
    onnx_backend = Enhancer(model, "cpu").backend
    torch_backend = TorchBackend(read_metadata(model), "cpu")
    for image in (scene, scene[::-1] // 4, 255 - scene):
        thumbnail = onnx_backend.compute_thumbnail(Frame(image))
        actual, expected = onnx_backend.predict(thumbnail), torch_backend.predict(thumbnail)
        assert actual.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name], values, atol=1e-3)


@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_torch_backend_matches_onnx_for_arrays_and_tensors(model, scene, monkeypatch):
    expected = Enhancer(model, "cpu")(scene)
    monkeypatch.setattr(
        enhancer, "open_backend", lambda weights, *_: (TorchBackend(weights, "cpu"), None)
    )
    for image in (scene, torch.tensor(scene)):
        result = Enhancer(model, "cpu")(image)
        assert type(result.image) is type(image)
        assert np.abs(np.asarray(result.image, int) - expected.image).max() <= 2
        assert np.abs(result.transmission - expected.transmission).max() < 0.02


@pytest.mark.parametrize("name", ["metaue", "mtur"])
def test_context_gives_a_patch_its_frames_stretch_in_reduced_precision(name, scene):
    narrow = "model.width=8" if name == "mtur" else "model.widths=[4,4,4,4,4]"
    network = build_network(load_recipe(name, [narrow]).model).eval()
    frame = torch.tensor(scene[::4, ::4]).permute(2, 0, 1)[None] / 255
    expected = network(frame).image[..., :16, :16]  # the stretch: an untrained residual is zero
    assert (expected - frame[..., :16, :16]).abs().mean() > 0.05
    network.set_precision(torch.bfloat16)
    actual = network(frame[..., :16, :16], compute_thumbnail(frame, 64)).image
    torch.testing.assert_close(actual, expected)


def test_rewritten_layers_give_same_output(scene):
    network, image = (
        load_network(read_metadata("mtur")),
        torch.tensor(scene[::3, ::3]).permute(2, 0, 1) / 255,
    )
    expected = network(image[None])
    replace_group_norms(network)
    torch.testing.assert_close(network(image[None])[:3], expected[:3], atol=1e-4, rtol=0)


def test_no_frame_triggers_compilation(lite, scene):
    signatures, stream = list(compile_kernel().signatures), lite.stream()
    formats = [PixelFormat(bgr, bits) for bgr in (False, True) for bits in (8, 12, 16)]
    for source in formats:
        pixels = scene.astype(source.dtype)
        for view in (pixels, pixels[:7, ::-3], pixels[..., 0], np.asfortranarray(pixels)):
            for target in formats:
                stream.process_frame(Frame(view, source), 0, target)
    assert compile_kernel().signatures == signatures


def test_retained_results_use_bounded_pinned_memory():
    transfer, tensor = Transfer(torch.device("cpu")), torch.arange(6)
    for _ in range(2):  # released results return their slots
        views = [transfer.download_tensor(tensor)[1:] for _ in range(20)]
        assert all(view.tolist() == [1, 2, 3, 4, 5] for view in views)
        assert sum(isinstance(view.base.base, torch.Tensor) for view in views) == MAX_PINNED_RESULTS
        views.clear()
