"""Frame-to-frame variation: of the mapping from input to output, and of the mean color."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_enhance.frame import ImageArray

_WIDTH, _HEIGHT = 320, 180


class Flicker:
    """Fits output = a·input + b to each frame, channel and tile of consecutive frames.

    `tiles` is the number of tiles per side. It must divide 320 and 180.
    """

    def __init__(self, tiles: int = 1) -> None:
        self._tiles = tiles
        self._fits: list[NDArray[np.float64]] = []

    def add_frame(self, raw: ImageArray, enhanced: ImageArray) -> None:
        """Add the next frame. `raw` and `enhanced` are H×W×3 uint8."""
        size, tiles = (_WIDTH, _HEIGHT), self._tiles
        shape = tiles, _HEIGHT // tiles, tiles, _WIDTH // tiles, 3
        before, after = (
            cv2.resize(image, size, interpolation=cv2.INTER_AREA).reshape(shape).astype(np.float64)
            for image in (raw, enhanced)
        )
        mean_in, mean_out = before.mean((1, 3)), after.mean((1, 3))
        covariance = (before * after).mean((1, 3)) - mean_in * mean_out
        slope = covariance / np.maximum(before.var((1, 3)), 1e-6)
        self._fits.append(np.stack([slope, mean_out - slope * mean_in, mean_in]))

    def compute_score(self) -> float | None:
        """Return the mean absolute second difference of the fits at the mean input color.

        The unit is 8-bit levels. The result is None for fewer than three frames.
        """
        if len(self._fits) < 3:
            return None
        slope, intercept, mean_in = np.stack(self._fits, 1)
        return float(np.abs(np.diff(slope * mean_in.mean(0) + intercept, 2, axis=0)).mean())


class ColorFluctuation:
    """The absolute second difference of consecutive frames' mean color, in 8-bit levels.

    Unlike `Flicker`, it includes the camera's own variation, which an enhancer can reduce.
    """

    def __init__(self) -> None:
        self._means: deque[Sequence[float]] = deque(maxlen=3)

    def add_frame(self, rgb: ImageArray) -> float | None:
        """Return the value at H×W×3 uint8 `rgb`; None for the first two frames."""
        self._means.append(cv2.mean(rgb)[:3])
        if len(self._means) < 3:
            return None
        return float(np.abs(np.diff(np.array(self._means), 2, axis=0)).mean())
