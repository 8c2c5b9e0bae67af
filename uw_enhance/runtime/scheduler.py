"""Scheduling of a stream's inference: on which frames, and on which thread."""

import math
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import cv2
import numpy as np

from uw_enhance.correction.change_detection import FrameState
from uw_enhance.correction.fit import fit_correction
from uw_enhance.correction.parameters import Correction
from uw_enhance.errors import InferenceError
from uw_enhance.frame import FloatArray
from uw_enhance.runtime.base import MAP_SIZE, Backend

_SCENE_CHANGE_TIMEOUT_S = 0.015  # how long a frame waits for background inference after a change


class Estimate(NamedTuple):
    """The network's result for one frame. Each map is `MAP_SIZE`×`MAP_SIZE`×3."""

    correction: Correction
    transmission: FloatArray
    background_light: FloatArray


def compute_estimate(backend: Backend, thumbnail: FloatArray) -> Estimate:
    """Run the network on `thumbnail`. Raises `InferenceError` if an output is not finite."""
    outputs = backend.predict(thumbnail)
    if not math.isfinite(sum(output.sum() for output in outputs.values())):
        raise InferenceError
    if "enhanced" in outputs:
        correction = fit_correction(thumbnail, outputs["enhanced"])
    else:
        correction = Correction(outputs["matrix"], outputs["grid"])
    transmission, background_light = (
        np.minimum(cv2.resize(outputs[name], (MAP_SIZE, MAP_SIZE)), 1, dtype=np.float32)
        for name in ("transmission", "background_light")
    )
    return Estimate(correction, transmission, background_light)


class InferenceScheduler:
    """Runs inference on one frame in `interval` and on scene changes; on a thread if `background`.

    `period_s` is the least time between estimates, other than those for a scene change.

    Attributes:
        is_outdated: Whether the latest estimate predates a scene change.
    """

    def __init__(self, backend: Backend, interval: int, period_s: float, background: bool) -> None:
        self._backend, self._interval, self._period_s = backend, interval, period_s
        self._worker = ThreadPoolExecutor(1, "uw_estimate") if background else None
        self.reset()

    def reset(self) -> None:
        """Discard the latest estimate and any pending one."""
        self._latest: tuple[Estimate, FrameState] | None = None
        self._pending: Future[tuple[Estimate, FrameState]] | None = None
        self._frame_count, self.is_outdated = 0, False

    def close(self) -> None:
        """Join the worker thread."""
        worker, self._worker = self._worker, None
        if worker:
            worker.shutdown()

    def is_stale(self, source: FrameState, frame: FrameState) -> bool:
        """Return whether the estimate from `source` is too old to apply to `frame` unchanged."""
        return source is not frame and frame.time_s - source.time_s >= self._period_s

    def get_estimate(
        self, thumbnail: FloatArray, frame: FrameState, ignores_period: bool
    ) -> tuple[Estimate, FrameState]:
        """Run or start inference on `thumbnail` if it is due.

        Returns:
            The latest estimate, and the frame that it is from.
        """

        def run_inference() -> tuple[Estimate, FrameState]:
            return compute_estimate(self._backend, thumbnail), frame

        self._frame_count += 1
        self._collect_pending()
        age_s = frame.time_s - self._latest[1].time_s if self._latest else math.inf
        is_due = self._frame_count >= self._interval and (ignores_period or age_s >= self._period_s)
        is_due |= frame.is_scene_change
        if self._latest is None or (is_due and not self._worker):
            self._frame_count, self._latest = 0, run_inference()
        # Consecutive scene changes must not keep replacing the request, or none would complete.
        elif self._worker and (
            (is_due and not self._pending) or (frame.is_scene_change and not self.is_outdated)
        ):
            self._frame_count, self.is_outdated = 0, frame.is_scene_change
            self._pending = self._worker.submit(run_inference)
            if frame.is_scene_change and wait([self._pending], _SCENE_CHANGE_TIMEOUT_S).done:
                self._collect_pending()
        return self._latest

    def _collect_pending(self) -> None:
        if self._pending and self._pending.done():
            self._latest, self._pending, self.is_outdated = self._pending.result(), None, False
