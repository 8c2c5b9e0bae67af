"""Detection of scene changes, timestamp discontinuities and local motion."""

from typing import NamedTuple

import cv2
import numpy as np

from uw_enhance.correction.parameters import GRID_SIZE
from uw_enhance.frame import FloatArray

# A cell's mask rises from 0 to 1 between these changes, as fractions of the frame's brightness.
_STATIC_CHANGE, _MOTION_CHANGE = 0.06, 0.2
# A scene change moves the histogram by this fraction of the brightness within `_RAMP_S`. The
# interval covers a lamp that takes several frames to switch.
_SCENE_CHANGE, _RAMP_S = 0.2, 0.1
# A change continues while each frame moves it this far, as while the camera's exposure settles.
_CONTINUED_CHANGE = 0.04
_MAX_STAMP_GAP_S = 1.0
_MAX_CLOCK_STEP_S = 10.0  # a jump to a Unix time would cost the clock its precision
_DILATION_KERNEL = np.ones((5, 5), np.uint8)


class FrameState(NamedTuple):
    """What `ChangeDetector` knows about a frame.

    Attributes:
        cell_means: The mean color of each cell of the grid, 16×16×3 in [0, 1].
        stamp_ns: The frame's stamp.
        time_s: A clock that advances with the stamps, or with arrival time where they do not.
        is_scene_change: Whether the previous frames' correction is invalid for this frame.
    """

    cell_means: FloatArray
    stamp_ns: int
    time_s: float
    is_scene_change: bool


def compute_cell_means(thumbnail: FloatArray) -> FloatArray:
    """Return the 16×16×3 cell means of an S×S×3 `thumbnail`."""
    means = cv2.resize(thumbnail, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(means, np.float32)


def compute_motion_mask(before: FloatArray, after: FloatArray, size: int) -> FloatArray:
    """Return a `size`×`size`×1 mask, from 0 (static) to 1 (changed), for two sets of cell means.

    The mask is dilated, because a cell's gain is interpolated into its neighbors.
    """
    brightness = max(*cv2.mean(before), *cv2.mean(after), 0.1)
    change = cv2.reduce(cv2.absdiff(after, before).reshape(-1, 3), 1, cv2.REDUCE_MAX)
    change = cv2.resize(cv2.dilate(change.reshape(after.shape[:2]), _DILATION_KERNEL), (size, size))
    mask = (change[..., None] / brightness - _STATIC_CHANGE) / (_MOTION_CHANGE - _STATIC_CHANGE)
    return np.asarray(np.minimum(np.maximum(mask, 0), 1), np.float32)


class ChangeDetector:
    """Compares each frame of a stream with the preceding ones.

    It compares histograms, which a cut or a lamp changes and camera motion does not.
    """

    def __init__(self) -> None:
        self._previous: tuple[tuple[int, ...], int, int] | None = None  # shape, stamp, arrival
        self._recent_quantiles = np.zeros((3, GRID_SIZE**2), np.float32)
        self._time_s, self._is_stamp_repeated, self._is_changing = 0.0, False, False

    def update(
        self, thumbnail: FloatArray, shape: tuple[int, ...], stamp_ns: int, arrival_ns: int
    ) -> FrameState:
        """Register a frame by its S×S×3 `thumbnail`, its `shape`, its stamp and arrival time."""
        means = compute_cell_means(thumbnail)
        quantiles = means.reshape(-1, 3).T.copy()
        quantiles.sort()
        previous, self._previous = self._previous, (shape, stamp_ns, arrival_ns)
        is_change, elapsed_s = True, 0.0
        if previous:
            elapsed_s = stamp_step_s = (stamp_ns - previous[1]) / 1e9
            if stamp_step_s == 0 or self._is_stamp_repeated:
                elapsed_s = (arrival_ns - previous[2]) / 1e9
            self._is_stamp_repeated = stamp_step_s == 0
            is_continuous = all(0 <= step <= _MAX_STAMP_GAP_S for step in (elapsed_s, stamp_step_s))
            threshold = _CONTINUED_CHANGE if self._is_changing else _SCENE_CHANGE
            self._is_changing = is_continuous and self._compute_distance(quantiles) > threshold
            is_change = self._is_changing or not is_continuous or shape != previous[0]
        rate = 1 if is_change else min(1, elapsed_s / _RAMP_S)
        self._recent_quantiles += (quantiles - self._recent_quantiles) * np.float32(rate)
        self._time_s += min(abs(elapsed_s), _MAX_CLOCK_STEP_S)
        return FrameState(means, stamp_ns, self._time_s, is_change)

    def _compute_distance(self, quantiles: FloatArray) -> float:
        """Return the largest earth mover's distance from the recent frames, over the brightness."""
        distance = np.abs(quantiles - self._recent_quantiles).sum(1).max()
        brightness = (quantiles + self._recent_quantiles).sum(1).max() / 2
        return float(distance / max(brightness, 0.05 * GRID_SIZE**2))
