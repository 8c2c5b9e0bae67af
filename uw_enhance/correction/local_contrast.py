"""Folding of a network's local gains into the grid. `local_contrast_torch` derives the gains."""

import cv2
import numpy as np

from uw_enhance.correction.parameters import Correction
from uw_enhance.frame import FloatArray


def fold_local_gains(correction: Correction, cell_means: FloatArray, amount: float) -> Correction:
    """Return `correction` with a six-channel grid, which includes its local gains, if any.

    The gains may be filtered over time. The local mean that they pivot about is always that of the
    current frame, so a moving object leaves no trail.

    Args:
        correction: A correction with a grid of six or eight channels.
        cell_means: The frame's mean color in each cell of the grid, h×w×3 in [0, 1].
        amount: The scale of the local gains' effect; 0 disables them.
    """
    matrix, grid = correction
    if grid.shape[2] == 6:
        return correction
    gains = 1 + (grid[..., 6:] - 1) * np.float32(amount)
    corrected = correction.correct_cells(cell_means)
    pivot = cv2.GaussianBlur(np.maximum(corrected, 0), (3, 3), 0, borderType=cv2.BORDER_REPLICATE)
    folded = grid[..., :6] * gains[..., 1:]
    folded[..., 3:] += (gains[..., :1] - gains[..., 1:]) * pivot
    return Correction(matrix, folded)
