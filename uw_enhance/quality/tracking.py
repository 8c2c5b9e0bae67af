"""Feature tracking statistics, as the front end of a feature-based SLAM system computes them."""

from itertools import compress

import cv2
import numpy as np

from uw_enhance.frame import FloatArray, ImageArray

_MAX_FEATURES = 2000
_LOWE_RATIO = 0.8
_INLIER_THRESHOLD_PIXELS = 1.5
_MIN_MATCH_COUNT = 15  # any seven matches fit some fundamental matrix


class Tracker:
    """Matches ORB features between consecutive frames, with RANSAC on the fundamental matrix."""

    def __init__(self) -> None:
        self._orb = cv2.ORB.create(_MAX_FEATURES)
        self._matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
        self._previous: tuple[FloatArray, ImageArray] | None = None  # points and descriptors
        self._active_lengths: dict[int, int] = {}  # by feature index in the previous frame
        self._finished_lengths: list[int] = []

    def add_frame(self, rgb: ImageArray) -> tuple[int, int | None]:
        """Track the features into H×W×3 uint8 `rgb`.

        Returns:
            The number of features, and the number of inlier matches or None for the first frame.
        """
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        keypoints, descriptors = (
            self._orb.detectAndCompute(gray, None) if min(gray.shape) > 8 else ((), np.empty(0))
        )
        points = np.array([keypoint.pt for keypoint in keypoints], np.float32)
        matches = self._match_features(points, descriptors)
        lengths = {new: self._active_lengths.pop(old, 1) + 1 for new, old in matches.items()}
        self._finished_lengths += self._active_lengths.values()
        match_count = None if self._previous is None else len(matches)
        self._previous, self._active_lengths = (points, descriptors), lengths
        return len(points), match_count

    def _match_features(self, points: FloatArray, descriptors: ImageArray) -> dict[int, int]:
        """Return the index in the previous frame of each inlier, keyed by its index in `points`."""
        if self._previous is None or min(len(self._previous[0]), len(points)) < _MIN_MATCH_COUNT:
            return {}
        previous_points, previous_descriptors = self._previous
        matches = {
            best.trainIdx: best.queryIdx
            for best, second in self._matcher.knnMatch(previous_descriptors, descriptors, 2)
            if best.distance < _LOWE_RATIO * second.distance
        }
        if len(matches) < _MIN_MATCH_COUNT:
            return {}
        old, new = previous_points[list(matches.values())], points[list(matches)]
        _, mask = cv2.findFundamentalMat(old, new, cv2.FM_RANSAC, _INLIER_THRESHOLD_PIXELS, 0.999)
        return {} if mask is None else dict(compress(matches.items(), mask.ravel()))

    def get_track_lengths(self) -> list[int]:
        """Return the length in frames of each track with at least one match."""
        return [*self._finished_lengths, *self._active_lengths.values()]
