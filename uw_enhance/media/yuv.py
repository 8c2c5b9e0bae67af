"""Conversion between planar YUV and RGB.

FFmpeg's fast conversion darkens by one level, and its exact conversion is several times slower.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from uw_enhance.frame import ImageArray

# The weights of red and blue in luma.
BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)


class YuvConverter:
    """Converts 8-bit YUV to and from uint8 RGB, or 9 to 16 bits to and from uint16 RGB.

    Args:
        luma_weights: `BT601`, `BT709` or `BT2020`.
        full_range: Whether YUV uses every code value, as opposed to 16–235 (luma) at 8 bits.
        bits: The bit depth of the YUV planes, from 8 to 16.
    """

    def __init__(self, luma_weights: tuple[float, float], full_range: bool, bits: int = 8) -> None:
        red, blue = luma_weights
        luma = np.array([red, 1 - red - blue, blue])
        blue_difference, red_difference = [0, 0, 1] - luma, [1, 0, 0] - luma
        matrix = np.stack([luma, blue_difference / (2 - 2 * blue), red_difference / (2 - 2 * red)])
        scale, self._max_value = 1 << (bits - 8), (1 << bits) - 1
        ranges = np.full(3, self._max_value) if full_range else scale * np.array([219, 224, 224])
        matrix *= ranges[:, None] / (255 if bits == 8 else 65535)
        offsets = scale * np.array([0 if full_range else 16, 128, 128])
        self._rgb_to_yuv = np.c_[matrix, offsets]
        self._yuv_to_rgb = np.linalg.solve(matrix, np.c_[np.eye(3), -offsets])

    def convert_to_rgb(self, planes: Sequence[ImageArray]) -> ImageArray:
        """Return H×W×3 RGB from the Y, U and V `planes`. Y is H×W; U and V may be subsampled."""
        shape = planes[0].shape
        yuv = [item if item.shape == shape else cv2.resize(item, shape[::-1]) for item in planes]
        return cv2.transform(cv2.merge(yuv), self._yuv_to_rgb)

    def fill_planes(self, rgb: ImageArray, planes: Sequence[ImageArray]) -> None:
        """Write H×W×3 `rgb` into the Y, U and V `planes`, whose shapes set the subsampling."""
        channels = cv2.split(cv2.transform(rgb, self._rgb_to_yuv))
        for plane, values in zip(planes, channels, strict=True):
            if values.shape != plane.shape:
                values = cv2.resize(values, plane.shape[::-1], interpolation=cv2.INTER_AREA)
            plane[:] = values if self._max_value == 255 else np.minimum(values, self._max_value)
