"""Confidence intervals by a block bootstrap over frames."""

import math

import numpy as np
from numpy.typing import NDArray

MIN_FRAME_COUNT = 10  # with fewer frames, an interval would be misleadingly narrow
_RESAMPLE_COUNT = 1000


def sample_weights(frame_count: int) -> NDArray[np.int32]:
    """Return how often each frame occurs in each resample, as resamples×frames.

    Neighboring frames are correlated, so a resample consists of circular blocks of about
    √`frame_count` frames. The seed is fixed, so all versions of an input are resampled in pairs.
    """
    random, block_length = np.random.default_rng(0), math.isqrt(frame_count)
    weights = np.empty((_RESAMPLE_COUNT, frame_count), np.int32)
    for row in weights:
        starts = random.integers(frame_count, size=math.ceil(frame_count / block_length))
        indices = (starts[:, None] + np.arange(block_length)).ravel()[:frame_count] % frame_count
        row[:] = np.bincount(indices, minlength=frame_count)
    return weights


def compute_interval(values: NDArray[np.float64]) -> list[float]:
    """Return the 95% interval of a statistic's resampled `values`, ignoring NaN."""
    return [float(bound) for bound in np.nanpercentile(values, [2.5, 97.5])]
