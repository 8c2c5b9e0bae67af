"""One color matrix for several cameras."""

import threading

import numpy as np

from uw_enhance.correction.parameters import IDENTITY_GRID, Correction
from uw_enhance.frame import FloatArray

_SYNC_TOLERANCE_NS, _MAX_AGE_NS = 10_000_000, 500_000_000


class SharedMatrix:
    """The mean of the matrices of several views.

    The first view to report a stamp fixes the matrix for that stamp, so no view waits for another.
    The grid is dropped, because a scene point lies in a different cell in each view.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[int, tuple[int, FloatArray]] = {}  # view ID -> stamp, matrix
        self._resolved: list[tuple[int, int, FloatArray]] = []  # stamp, view ID, matrix

    def resolve_matrix(
        self, view_id: int, stamp_ns: int, correction: Correction, is_scene_change: bool
    ) -> Correction:
        """Register a view's `correction` at `stamp_ns`, and return the shared correction."""
        with self._lock:
            # After a scene change, only the matrices of simultaneous frames are valid.
            max_age_ns = _SYNC_TOLERANCE_NS if is_scene_change else _MAX_AGE_NS
            self._latest = {
                key: (latest_ns, matrix)
                for key, (latest_ns, matrix) in self._latest.items()
                if abs(latest_ns - stamp_ns) <= max_age_ns
            } | {view_id: (stamp_ns, correction.matrix)}
            matches = {
                abs(resolved_ns - stamp_ns): matrix
                for resolved_ns, resolver_id, matrix in self._resolved
                if resolver_id != view_id and abs(resolved_ns - stamp_ns) <= _SYNC_TOLERANCE_NS
            }
            if matches:
                return Correction(matches[min(matches)], IDENTITY_GRID)
            mean = np.mean([matrix for _, matrix in self._latest.values()], 0)
            # A looping bag repeats its stamps, so this view's later entries are obsolete.
            valid = [row for row in self._resolved[-15:] if row[1] != view_id or row[0] < stamp_ns]
            self._resolved = [*valid, (stamp_ns, view_id, mean)]
        return Correction(mean, IDENTITY_GRID)
