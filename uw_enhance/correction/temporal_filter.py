"""Temporal filtering of a correction."""

import math

import cv2
import numpy as np

from uw_enhance.correction.change_detection import FrameState, compute_motion_mask
from uw_enhance.correction.parameters import RED_FREE_RATIO, Correction, attenuate_grid
from uw_enhance.frame import FloatArray

_DECAY_START_S, _DECAY_END_S = 0.3, 1.5  # between these ages, an estimate's grid decays to identity
# Between these fractions of changed cells, the cause goes from a moving object to the camera.
_LOCAL_MOTION, _CAMERA_MOTION = 0.5, 0.8
_LAG_TOLERANCE, _SUBJECT_DELAY_S = 0.02, 0.08  # a subject's color may lag this far, or this long
# These regularize the subject's update: toward no change in the other cells, and in the matrix.
_WATER_WEIGHT, _RIDGE = 0.003, 1e-3
_ZERO_STEP = np.zeros((3, 4), np.float32)


def decay_stale_grid(correction: Correction, source: FrameState, current: FrameState) -> Correction:
    """Attenuate the grid estimated from `source`, with age and where `current` differs from it."""
    age_s = current.time_s - source.time_s
    weight = min(1, max(0, (_DECAY_END_S - age_s) / (_DECAY_END_S - _DECAY_START_S)))
    motion_mask = compute_motion_mask(source.cell_means, current.cell_means, len(correction.grid))
    return correction._replace(grid=attenuate_grid(correction.grid, (1 - motion_mask) * weight))


def _blend(old: FloatArray, new: FloatArray, rate: float | FloatArray) -> FloatArray:
    if isinstance(rate, float):  # one call is faster than NumPy's three
        return np.asarray(cv2.addWeighted(old, 1 - rate, new, rate, 0), np.float32)
    return old + (new - old) * rate


def _compute_subject_step(
    filtered: Correction, target: Correction, means: FloatArray
) -> FloatArray:
    """Return the 3×4 change of the `filtered` matrix that removes its lag on a near subject.

    A matrix for empty, red-free water can map a neutral color to anything. A gray animal that then
    enters the frame would be dark brown until the filter caught up. This least-squares update
    leaves the output for the mean color as it is, so it causes no flicker.
    """
    red, green, blue, _ = cv2.mean(means)
    if red >= RED_FREE_RATIO * green:
        return _ZERO_STEP
    mean = np.array([red, green, blue], np.float32)
    means = np.asarray(cv2.resize(means, target.grid.shape[:2]), np.float32)
    deviations = means.reshape(-1, 3) - mean
    # A bubble or a lamp raises green as well as red. It is brief, and must not change the matrix.
    is_subject = 10 * (deviations[:, 0] - 2.5 * np.maximum(deviations[:, 1], 0))
    lag = (target.correct_cells(means) - filtered.correct_cells(means)).reshape(-1, 3)
    weights = np.maximum(np.abs(lag).max(1) - _LAG_TOLERANCE, 0) * is_subject.clip(0, 1)
    if not weights.any():
        return _ZERO_STEP
    weights *= min(1, 5 * (RED_FREE_RATIO - red / green))
    covariance = deviations.T * (weights + _WATER_WEIGHT) @ deviations + _RIDGE * np.eye(3)
    gains = np.linalg.solve(covariance, deviations.T * weights @ lag).T
    step = np.c_[gains, -gains @ mean]
    max_lift = np.maximum(np.maximum(target.matrix[:, 3:], 0) - filtered.matrix[:, 3:], 1e-6)
    step *= max_lift / np.maximum(step[:, 3:], max_lift)  # black stays black
    return np.asarray(step, np.float32)


class TemporalFilter:
    """Two cascaded exponential filters, which have less jitter than one of the same delay."""

    _target: Correction | None = None

    def reset(self) -> None:
        """Make the next `update` return its target unfiltered."""
        self._target = None

    def update(self, target: Correction, frame: FrameState, smoothing_s: float) -> Correction:
        """Advance to the time of `frame`, toward `target`, with a mean delay of `smoothing_s`.

        The matrix describes the water, and always has that delay. The grid describes the content,
        and follows `target` immediately where an object moves. When the camera moves, it is
        filtered too, because a new grid for each frame would flicker. Motion is only measured when
        `target` is another object than in the previous call, and so describes `frame`.
        """
        previous_target, self._target = self._target, target
        if previous_target is None:
            self._stages = [target, target]
            self._subject_step = self._required_step = _ZERO_STEP
            self._means, self._time_s = frame.cell_means, frame.time_s
            self._target_time_s = frame.time_s
            return target
        elapsed_s, self._time_s = frame.time_s - self._time_s, frame.time_s
        rate, is_new = 1 - math.exp(-2 * elapsed_s / smoothing_s), target is not previous_target
        grid_rate = self._follow_motion(target, frame, rate, smoothing_s) if is_new else rate
        output = target
        for index, stage in enumerate(self._stages):
            output = self._stages[index] = Correction(
                _blend(stage.matrix, output.matrix, rate),
                _blend(stage.grid, output.grid, grid_rate),
            )
        if is_new:
            self._required_step = _compute_subject_step(output, target, frame.cell_means)
        step_rate = 1 - math.exp(-elapsed_s / _SUBJECT_DELAY_S)
        self._subject_step = _blend(self._subject_step, self._required_step, step_rate)
        return Correction(output.matrix + self._subject_step, output.grid)

    def _follow_motion(
        self, target: Correction, frame: FrameState, rate: float, smoothing_s: float
    ) -> FloatArray:
        """Filter the cell means as the grid is filtered, and return the rate of each grid value."""
        means, elapsed_s = frame.cell_means, frame.time_s - self._target_time_s
        motion_mask = compute_motion_mask(self._means, means, len(target.grid))
        motion_mask *= min(
            1, (_CAMERA_MOTION - cv2.mean(motion_mask)[0]) / (_CAMERA_MOTION - _LOCAL_MOTION)
        )
        means_rate = np.maximum(motion_mask, 1 - math.exp(-2 * elapsed_s / smoothing_s))
        means_rate = np.asarray(cv2.resize(means_rate, means.shape[:2]), np.float32)[..., None]
        self._means, self._target_time_s = _blend(self._means, means, means_rate), frame.time_s
        # Repeating it is faster than broadcasting it twice.
        return np.maximum(motion_mask, rate).repeat(target.grid.shape[2], 2)
