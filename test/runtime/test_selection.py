"""Device selection, with a CPU backend in the role of the GPU."""

import numpy as np
import pytest

from uw_enhance import Enhancer, InputError
from uw_enhance.runtime import devices, selection
from uw_enhance.runtime.torch_backend import TorchBackend


class FakeGpu(TorchBackend):
    def __init__(self, weights, is_native):
        super().__init__(weights, "cpu", is_native)
        self.device = "cuda"


class RaisingGpu(FakeGpu):
    def compute_thumbnail(self, *_):
        raise RuntimeError("no kernel image is available\nsecond line")

    predict_native = compute_thumbnail


class BlackOutputGpu(FakeGpu):
    def stage_frame(self, frame):
        return lambda *_: np.zeros(frame.pixels.shape, np.uint8)


class StaleGraphGpu(FakeGpu):
    def predict(self, thumbnail):
        return vars(self).setdefault("first_outputs", super().predict(thumbnail))


@pytest.fixture
def install_gpu(monkeypatch):
    def install(gpu_class, cuda_error=None):
        def create_backend(weights, device, is_native):
            if device == "cpu":
                return TorchBackend(weights, device, is_native)
            return gpu_class(weights, is_native)

        selection._log_fallback_once.cache_clear()
        monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
        monkeypatch.setattr(devices, "find_cuda_error", lambda device: cuda_error)
        monkeypatch.setattr(selection, "create_torch_backend", create_backend)

    return install


@pytest.mark.parametrize("resolution", ["guided", "native"])
def test_auto_selects_working_gpu(install_gpu, resolution):
    install_gpu(FakeGpu)
    enhancer = Enhancer("mtur", resolution=resolution)
    assert (enhancer.device, enhancer.fallback_reason) == ("cuda", None)


@pytest.mark.parametrize(
    ("gpu_class", "cuda_error", "reason"),
    [
        (FakeGpu, "sm_61 is not supported", "sm_61 is not supported"),
        (RaisingGpu, None, "RuntimeError: no kernel image is available"),
        (BlackOutputGpu, None, "differs from the CPU's"),
        (StaleGraphGpu, None, "differs from the CPU's"),
    ],
)
def test_faulty_gpu_is_rejected(install_gpu, lite, scene, caplog, gpu_class, cuda_error, reason):
    install_gpu(gpu_class, cuda_error)
    for enhancer in (Enhancer(), Enhancer()):
        assert enhancer.device == "cpu"
        assert reason in enhancer.fallback_reason
        assert np.array_equal(enhancer(scene).image, lite(scene).image)
    (line,) = caplog.text.splitlines()
    assert reason in line
    with pytest.raises(InputError, match=f"'cuda' is not available: .*{reason}"):
        Enhancer(device="cuda")


def test_native_resolution_falls_back_to_cpu(install_gpu):
    install_gpu(RaisingGpu)
    enhancer = Enhancer("mtur", resolution="native")
    assert (enhancer.device, enhancer.is_native) == ("cpu", True)
