"""Metrics of detail, clipping and temporal stability. Images are H×W×3 uint8 RGB.

The filter sizes assume frames of about 320×180. docs/methods.md defines each metric.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_enhance.frame import ImageArray


def compute_detail_gain(raw: ImageArray, enhanced: ImageArray) -> float:
    """Return the ratio of band-pass luma amplitudes, without the margins, where overlays are."""
    luma = np.dstack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (raw, enhanced)])
    fine, coarse = (cv2.GaussianBlur(luma.astype(np.float32), (0, 0), sigma) for sigma in (1, 4))
    height, width = luma.shape[:2]
    interior = np.abs(fine - coarse)[height // 5 : -height // 8, width // 6 : -width // 6]
    before, after = interior.mean((0, 1), dtype=np.float64)
    return float(after / before)


def compute_clipping_percent(raw: ImageArray, enhanced: ImageArray) -> float:
    """Return the percentage of pixels that saturate in `enhanced` and were below 245 in `raw`."""
    return float(((enhanced >= 254).any(2) & (raw < 245).all(2)).mean() * 100)


def compute_black_clipping_percent(raw: ImageArray, enhanced: ImageArray) -> float:
    """Return the percentage of pixels that are black in `enhanced` and were above 10 in `raw`."""
    return float(((enhanced <= 1).all(2) & (raw > 10).any(2)).mean() * 100)


def compute_response(
    frames: Sequence[ImageArray], outputs: Sequence[ImageArray]
) -> NDArray[np.float64]:
    """Return the drift of the mean output color that the input does not explain, (N - 1)×3 levels.

    Each step is the change of the mean output, less the change that the previous frame's affine
    mapping predicts from the mean input. A constant correction has a response of zero.
    """
    means, slopes = [], []
    for pair in zip(frames, outputs, strict=True):
        samples = np.dstack(pair)[::3, ::3].reshape(-1, 6)
        covariance = np.cov(samples.T, bias=True)
        means.append(samples.mean(0))
        slopes.append(np.linalg.solve(covariance[:3, :3] + 0.1 * np.eye(3), covariance[:3, 3:]))
    changes = np.diff(means, axis=0)
    steps = [
        change[3:] - change[:3] @ slope for change, slope in zip(changes, slopes, strict=False)
    ]
    return np.cumsum(steps, 0)


def compute_response_flicker(response: NDArray[np.float64]) -> float:
    """Return the mean absolute second difference of a `compute_response` result, in levels."""
    return float(np.abs(response[2:] - 2 * response[1:-1] + response[:-2]).mean())


def compute_pumping(response: NDArray[np.float64], rate_hz: float) -> float:
    """Return the largest change of a `compute_response` result within 0.25 s, in levels."""
    frame_count = max(1, round(0.25 * rate_hz))
    return float(np.abs(response[frame_count:] - response[:-frame_count]).max())
