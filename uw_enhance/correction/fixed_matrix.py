"""One color matrix for a whole input, so that a scene point has one color in every frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from uw_enhance.correction.parameters import IDENTITY_MATRIX
from uw_enhance.frame import FloatArray

_CLIPPED_FRACTION = 0.005


def combine_matrices(
    matrices: Sequence[FloatArray], thumbnails: Sequence[FloatArray]
) -> FloatArray:
    """Return one 3×4 matrix, given the estimated matrix and the S×S×3 thumbnail of each frame.

    It is the mean matrix, moved toward the identity until it clips at most 0.5% of the values. The
    mean alone would clip the frames that are brighter or darker than the average.
    """
    pixels = np.concatenate(thumbnails)
    pixels_in_range = (pixels > 0.02) & (pixels < 0.98)
    for weight in np.linspace(1, 0, 21):
        matrix = IDENTITY_MATRIX + (np.mean(matrices, 0) - IDENTITY_MATRIX) * np.float32(weight)
        output = cv2.transform(pixels, matrix)
        if (pixels_in_range & ((output < 0) | (output > 1))).mean() <= _CLIPPED_FRACTION:
            break
    return np.asarray(matrix, np.float32)
