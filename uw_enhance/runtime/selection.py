"""Selection of a backend, with a self-test of the GPU."""

import functools
import logging

import numpy as np

from uw_enhance.correction.change_detection import compute_cell_means
from uw_enhance.correction.local_contrast import fold_local_gains
from uw_enhance.errors import InputError, describe_missing_module
from uw_enhance.frame import FloatArray, Frame, PixelFormat
from uw_enhance.models.metadata import WeightsMetadata
from uw_enhance.runtime import devices
from uw_enhance.runtime.base import Backend
from uw_enhance.runtime.scheduler import compute_estimate

# The largest accepted mean difference from the CPU, as a fraction of the range.
_TOLERANCE = 0.02


def create_torch_backend(weights: WeightsMetadata, device: str, is_native: bool) -> Backend:
    """Load `weights` in PyTorch on `device`. Raises `InputError` if PyTorch is not installed."""
    try:
        from uw_enhance.runtime.torch_backend import TorchBackend
    except ModuleNotFoundError as error:
        raise InputError(describe_missing_module(error.name or "") or error) from error
    return TorchBackend(weights, device, is_native)


def _run_test_frames(backend: Backend, is_native: bool) -> list[FloatArray]:
    """Return the image and the maps, in [0, 1], for two different synthetic frames.

    The second frame detects a CUDA graph that replays stale output. It has 16 bits, so that the
    kernels of both input types are loaded before the first camera frame.
    """
    rows, columns = np.mgrid[:96, :128, :1][:2]
    texture = np.sin(rows / 5) * np.cos(columns / 7) * rows / 96
    green = [0.1, 0.5, 0.4] + texture * [0.08, 0.2, 0.15]
    outputs = []
    for image, pixel_format in (
        (green, PixelFormat()),
        (green[::-1, :, [0, 2, 1]], PixelFormat(bits=16)),
    ):
        frame = Frame((image * pixel_format.max_value).astype(pixel_format.dtype), pixel_format)
        if is_native:
            pixels, *maps = backend.predict_native(frame, 1, PixelFormat())
        else:
            thumbnail = backend.compute_thumbnail(frame)
            estimate = compute_estimate(backend, thumbnail)
            correction = fold_local_gains(estimate.correction, compute_cell_means(thumbnail), 1)
            pixels = backend.stage_frame(frame)(correction, PixelFormat())
            maps = [estimate.transmission, estimate.background_light]
        outputs += [pixels / np.float32(255), *maps]
    return outputs


def _open_gpu_backend(weights: WeightsMetadata, device: str, is_native: bool) -> Backend | str:
    """Return a GPU backend that reproduces the CPU's output, or the reason why there is none."""
    if reason := devices.find_cuda_error(device):
        return reason
    expected = _run_test_frames(create_torch_backend(weights, "cpu", is_native), is_native)
    try:
        backend = create_torch_backend(weights, device, is_native)
        pairs = zip(_run_test_frames(backend, is_native), expected, strict=True)
        difference = np.max([np.abs(actual - reference).mean() for actual, reference in pairs])
    except Exception as error:  # CUDA, cuDNN and the allocator each raise their own types
        return f"the GPU self-test raised {devices.describe_error(error)}"
    if difference <= _TOLERANCE:
        return backend
    return f"the GPU's output differs from the CPU's by {difference:.0%} of the range"


@functools.cache
def _log_fallback_once(reason: str) -> None:
    logging.getLogger("uw_enhance").warning("using the CPU instead of the GPU: %s", reason)


def open_backend(
    weights: WeightsMetadata, device: str, is_native: bool, thread_count: int
) -> tuple[Backend, str | None]:
    """Load `weights` on `device`. The other arguments are those of `Enhancer`.

    Returns:
        The backend, and the reason if `auto` found an NVIDIA driver but selected the CPU.
    """
    devices.check_device_name(device)
    reason = None
    if device != "cpu" and (device != "auto" or devices.has_nvidia_driver()):
        outcome = _open_gpu_backend(weights, "cuda" if device == "auto" else device, is_native)
        if not isinstance(outcome, str):
            return outcome, None
        if device != "auto":
            raise devices.reject_device(device, outcome)
        _log_fallback_once(reason := outcome)
    if is_native:
        return create_torch_backend(weights, "cpu", is_native), reason
    from uw_enhance.runtime.onnx_backend import OnnxBackend

    backend = OnnxBackend(weights, thread_count or devices.get_default_thread_count())
    _run_test_frames(backend, is_native)  # warm-up
    return backend, reason
