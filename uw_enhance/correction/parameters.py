"""The parameters of a correction: output = gain(x) · (matrix · [r, g, b, 1]) + offset(x)."""

from typing import NamedTuple

import cv2
import numpy as np

from uw_enhance.frame import FloatArray, Frame, PixelFormat

GRID_SIZE = 16  # the cell count per side
RED_FREE_RATIO = 0.5  # below this ratio of mean red to mean green, the water has absorbed the red
IDENTITY_MATRIX = np.eye(3, 4, dtype=np.float32)
_IDENTITY_CELL = np.array([[[1, 1, 1, 0, 0, 0, 1, 1]]], np.float32)
IDENTITY_GRID = _IDENTITY_CELL[..., :6]
_CELL_CHANGE = np.c_[np.eye(6) + np.eye(6, k=-3), [0, 0, 0, 0.5, 0.5, 0.5]].astype(np.float32)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Correction(NamedTuple):
    """A correction of RGB values in [0, 1].

    Attributes:
        matrix: The 3×4 affine color matrix.
        grid: h×w×6: three gains, then three offsets, at the cell centers. A network may append two
            channels of local gains, which `fold_local_gains` removes.
    """

    matrix: FloatArray
    grid: FloatArray

    def scale(self, strength: float) -> "Correction":
        """Interpolate between the identity, at `strength` 0, and this correction, at 1."""
        if strength == 1:
            return self
        matrix = IDENTITY_MATRIX + (self.matrix - IDENTITY_MATRIX) * np.float32(strength)
        return Correction(matrix, attenuate_grid(self.grid, np.float32(strength)))

    def correct_cells(self, cell_means: FloatArray) -> FloatArray:
        """Return the output for the h×w×3 mean color of each cell, without any local gains."""
        mixed = cv2.transform(cell_means, self.matrix)
        return np.asarray(mixed * self.grid[..., :3] + self.grid[..., 3:6], np.float32)

    def fold_formats(self, frame: Frame, target: PixelFormat) -> tuple[FloatArray, FloatArray]:
        """Fold the conversion from the format of `frame` to `target` into the correction.

        Returns:
            Contiguous C×C `mixing` and an h×w×2C grid of gains and offsets, such that on stored
            values output = floor(gain(x) · (mixing · pixel) + offset(x)). For a mono frame C is 1,
            `mixing` is 1, and the output is the luma of the corrected gray value.
        """
        source = frame.pixel_format
        mixing = self.matrix[:, :3] * np.float32(target.max_value / source.max_value)
        # The change of each cell is affine, so one 6×7 matrix expresses it. Adding 0.5 rounds.
        change = _CELL_CHANGE.copy()
        change[3:, :3] *= self.matrix[:, 3]
        change[3:, :6] *= target.max_value
        if frame.is_mono:
            change = np.stack([mixing.sum(1) * LUMA @ change[:3], LUMA @ change[3:]])
            mixing = np.ones((1, 1), np.float32)
        elif target.bgr:
            mixing, change = mixing[::-1], change[[2, 1, 0, 5, 4, 3]]
        grid = np.asarray(cv2.transform(self.grid, change), np.float32)
        return np.ascontiguousarray(mixing[:, ::-1] if source.bgr else mixing, np.float32), grid


def attenuate_grid(grid: FloatArray, weight: FloatArray | np.float32) -> FloatArray:
    """Interpolate from the identity to the h×w×C `grid` by a scalar or h×w×1 `weight` in [0, 1]."""
    identity = _IDENTITY_CELL[..., : grid.shape[2]]
    return identity + (grid - identity) * weight
