"""The PyTorch backend: every mode on a GPU, and native resolution on a CPU.

Except for the CUDA graph and pinned memory, the same code runs on both devices.
"""

import math
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

from uw_enhance.correction.apply_torch import compute_thumbnail, resize
from uw_enhance.correction.parameters import LUMA, Correction
from uw_enhance.errors import InferenceError, InputError
from uw_enhance.frame import FloatArray, Frame, PixelFormat
from uw_enhance.models.metadata import WeightsMetadata
from uw_enhance.models.serialization import load_network
from uw_enhance.runtime.base import MAP_SIZE, CorrectionFunction
from uw_enhance.runtime.cuda_graph import CudaGraph
from uw_enhance.runtime.graph_rewrites import fold_batch_norms, replace_group_norms
from uw_enhance.runtime.transfer import Transfer
from uw_enhance.runtime.wrappers import ThumbnailWrapper, to_hwc_tensor


def _get_native_dtype(device: torch.device) -> torch.dtype:
    """Return the smallest floating-point type that `device` has instructions for."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class TorchBackend:
    """A `Backend` on `device`. Unless `is_native`, a GPU captures the network as a CUDA graph."""

    @torch.no_grad()
    def __init__(self, weights: WeightsMetadata, device: str, is_native: bool = False) -> None:
        self.device, self._device, self._settings = device, torch.device(device), weights.settings
        if device == "cuda":  # the current device differs between threads
            self._device = torch.device(device, torch.cuda.current_device())
        network = load_network(weights)
        fold_batch_norms(network)
        if is_native:
            if self._device.type == "cuda":
                replace_group_norms(network)
            network.set_precision(_get_native_dtype(self._device))
        self._network = network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._transfer = Transfer(self._device)
        self._wrapper = ThumbnailWrapper(self._network)
        example = torch.zeros(self._settings.size, self._settings.size, 3, device=self._device)
        self._shapes = [output.shape for output in self._wrapper(example)]
        self._predict_flat: Callable[[Tensor], Tensor] = self.run_network
        if self._device.type == "cuda" and not is_native:
            self._predict_flat = CudaGraph(self.run_network, example)

    @torch.no_grad()
    def run_network(self, thumbnail: Tensor) -> Tensor:
        """Return all outputs for an S×S×3 `thumbnail` as one vector. A GPU captures this."""
        outputs = self._wrapper(thumbnail.to(self._device))
        return torch.cat([output.flatten() for output in outputs])

    def _upload_normalized(self, frame: Frame) -> Tensor:
        """Return `frame` on the device, as 1×3×H×W RGB in [0, 1]."""
        pixels = torch.atleast_3d(self._transfer.upload_array(frame.pixels))
        image: Tensor = pixels.float() / frame.pixel_format.max_value
        image = image.flip(2) if frame.pixel_format.bgr else image
        return image.clamp_(max=1).expand(-1, -1, 3)[None].permute(0, 3, 1, 2)

    def _convert_output(self, values: Tensor, frame: Frame, pixel_format: PixelFormat) -> Any:
        """Truncate `values` to integers, as the array or tensor type of `frame`."""
        pixels = values.to(torch.uint8 if pixel_format.bits == 8 else torch.uint16)
        pixels = pixels.reshape(frame.pixels.shape)
        if isinstance(frame.pixels, Tensor):
            return pixels.to(frame.pixels.device)
        return self._transfer.download_tensor(pixels)

    def compute_thumbnail(self, frame: Frame) -> FloatArray:
        if not isinstance(frame.pixels, Tensor):
            return frame.compute_thumbnail(self._settings.size)
        thumbnail = compute_thumbnail(self._upload_normalized(frame), self._settings.size)
        return to_hwc_tensor(thumbnail).cpu().numpy()

    def predict(self, thumbnail: FloatArray) -> dict[str, FloatArray]:
        flat, outputs = self._predict_flat(torch.from_numpy(thumbnail)).cpu().numpy(), {}
        for name, shape in zip(self._settings.output_names, self._shapes, strict=True):
            outputs[name], flat = flat[: math.prod(shape)].reshape(shape), flat[math.prod(shape) :]
        return outputs

    def stage_frame(self, frame: Frame) -> CorrectionFunction:
        pixels = torch.atleast_3d(self._transfer.upload_array(frame.pixels)).float()

        def apply_correction(correction: Correction, pixel_format: PixelFormat) -> Any:
            mixing, cells = correction.fold_formats(frame, pixel_format)
            grid = self._transfer.upload_array(cells.transpose(2, 0, 1))
            gains, offsets = resize(grid[None], pixels.shape[:2])[0].permute(1, 2, 0).chunk(2, 2)
            mixed = pixels @ self._transfer.upload_array(mixing.T)
            values = torch.addcmul(offsets, gains, mixed).clamp_(0, pixel_format.max_value)
            return self._convert_output(values, frame, pixel_format)

        return apply_correction

    def _check_memory(self, height: int, width: int) -> None:
        required = height * width * self._network.peak_bytes_per_pixel
        if self._device.type == "cuda":
            available = torch.cuda.mem_get_info(self._device)[0]
            available += torch.cuda.memory_reserved(self._device)
            available -= torch.cuda.memory_allocated(self._device)
        else:
            available = psutil.virtual_memory().available
        if required > available:
            raise InputError(
                f"a {width}×{height} frame needs about {required / 1e9:.1f} GB at native "
                f"resolution, and {available / 1e9:.1f} GB is available: use guided resolution"
            )

    @torch.no_grad()
    def predict_native(
        self, frame: Frame, strength: float, pixel_format: PixelFormat
    ) -> tuple[Any, FloatArray, FloatArray]:
        self._check_memory(*frame.pixels.shape[:2])
        source = self._upload_normalized(frame)
        image, *maps = self._network(source)[:3]
        transmission, background_light = (
            to_hwc_tensor(F.adaptive_avg_pool2d(values, MAP_SIZE)).cpu().numpy() for values in maps
        )
        if not math.isfinite(image.sum().item() + transmission.sum() + background_light.sum()):
            raise InferenceError
        image = to_hwc_tensor(source.lerp(image.clamp_(0, 1), strength))
        if frame.is_mono:
            image = image @ self._transfer.upload_array(LUMA)
        elif pixel_format.bgr:
            image = image.flip(2)
        pixels = self._convert_output(image * pixel_format.max_value + 0.5, frame, pixel_format)
        return pixels, transmission, background_light
