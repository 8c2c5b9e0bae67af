"""An image together with its pixel format."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_enhance.errors import InputError

MAX_PIXELS = 64_000_000
MAX_SIDE = 32_766  # OpenCV's limit for some operations

FloatArray = NDArray[np.float32]
# H×W×3 or H×W, uint8 or uint16. OpenCV's stubs do not keep a dtype, so it is not narrowed.
ImageArray = NDArray[Any]


def check_frame_size(width: int, height: int) -> None:
    """Raise `InputError` if a frame of `width`×`height` pixels is empty or exceeds the limits."""
    if width < 1 or height < 1:
        raise InputError(f"the frame is empty: {width}×{height}")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(f"{width}×{height} exceeds the limit: 64 megapixels, {MAX_SIDE} per side")


def resize_to_thumbnail(pixels: NDArray[Any], size: int) -> FloatArray:
    """Resize H×W or H×W×C `pixels` to `size`×`size`, at a cost that is independent of H and W.

    Each output pixel is the mean of 2×2 bilinear samples, as float32 in the input's range.
    """
    samples = cv2.resize(pixels, (2 * size, 2 * size)).astype(np.float32)
    return np.asarray(cv2.resize(samples, (size, size)), np.float32)


def is_channel_reversed_view(image: object) -> bool:
    """Return whether `image` is an array like `bgr[..., ::-1]`, whose memory is in BGR order."""
    return isinstance(image, np.ndarray) and image.ndim == 3 and image.strides[2] < 0


def _copy_to_contiguous(pixels: ImageArray) -> ImageArray:
    """Return a C-contiguous copy of the H×W or H×W×3 view `pixels`."""
    if pixels.ndim == 2 or pixels.strides[1:] == (3 * pixels.itemsize, pixels.itemsize):
        return np.ascontiguousarray(pixels)
    # NumPy would run its inner loop over the three channels, which takes twice as long.
    return np.asarray(cv2.merge([*np.moveaxis(pixels, 2, 0)]))


@dataclass(frozen=True)
class PixelFormat:
    """The channel order and bit depth. 8 bits use uint8; 9 to 16 use the low bits of uint16."""

    bgr: bool = False
    bits: int = 8

    @property
    def max_value(self) -> int:
        return (1 << self.bits) - 1

    @property
    def dtype(self) -> type[np.uint8 | np.uint16]:
        return np.uint8 if self.bits == 8 else np.uint16


@dataclass(frozen=True)
class Frame:
    """H×W×3 color or H×W mono `pixels`, as a NumPy array or a PyTorch tensor, and their format."""

    pixels: Any
    pixel_format: PixelFormat = PixelFormat()

    @staticmethod
    def from_array(image: Any) -> "Frame":
        """Validate and wrap H×W×3 RGB or H×W mono `image`, uint8 or uint16. A `Frame` passes."""
        if isinstance(image, Frame):
            return image
        dtype = str(getattr(image, "dtype", type(image).__name__)).removeprefix("torch.")
        shape = tuple(getattr(image, "shape", ()))
        if dtype not in ("uint8", "uint16") or len(shape) < 2 or shape[2:] not in ((), (3,)):
            raise InputError(f"expected H×W×3 RGB or H×W mono, uint8 or uint16: {shape} {dtype}")
        check_frame_size(shape[1], shape[0])
        if isinstance(image, np.ndarray) and not image.flags.c_contiguous:
            image = _copy_to_contiguous(image)  # once, and not again in each stage
        return Frame(image, PixelFormat(bits=8 if dtype == "uint8" else 16))

    @property
    def is_mono(self) -> bool:
        return bool(self.pixels.ndim == 2)

    def convert(self, target: PixelFormat) -> ImageArray:
        """Return a copy of the pixels, which must be an array, in the `target` format."""
        pixels, source = self.pixels, self.pixel_format
        if target.bits != source.bits:
            scaled = pixels * np.float32(target.max_value / source.max_value) + np.float32(0.5)
            pixels = scaled.clip(max=target.max_value).astype(target.dtype)
        if target.bgr != source.bgr and not self.is_mono:
            return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        return np.array(pixels, order="C")

    def compute_thumbnail(self, size: int) -> FloatArray:
        """Return the pixels, which must be an array, as `size`×`size`×3 RGB in [0, 1]."""
        small: NDArray[Any] = resize_to_thumbnail(self.pixels, size)
        if self.is_mono or self.pixel_format.bgr:
            small = cv2.cvtColor(small, cv2.COLOR_GRAY2RGB if self.is_mono else cv2.COLOR_BGR2RGB)
        thumbnail: FloatArray = small * np.float32(1 / self.pixel_format.max_value)
        return np.minimum(thumbnail, 1, out=thumbnail)
