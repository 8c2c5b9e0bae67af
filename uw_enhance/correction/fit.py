"""A least-squares fit of a correction to a network's output image."""

import cv2
import numpy as np

from uw_enhance.correction.parameters import GRID_SIZE, IDENTITY_MATRIX, Correction
from uw_enhance.frame import FloatArray

# Ridge terms, as variances. They limit the gain of a flat channel, which would only amplify noise.
_MATRIX_RIDGE, _GRID_RIDGE = (2 / 255) ** 2, (12 / 255) ** 2


def _compute_local_mean(image: FloatArray) -> FloatArray:
    cells = cv2.resize(image, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.GaussianBlur(cells, (3, 3), 0), np.float32)


def fit_correction(source: FloatArray, target: FloatArray) -> Correction:
    """Fit the matrix, then the grid, that map `source` to `target`, both H×W×3 RGB in [0, 1]."""
    # A NumPy product would start BLAS threads, whose busy-waiting slows the correction kernel.
    samples = cv2.merge([source, target - source]).reshape(-1, 6)
    flags = cv2.COVAR_NORMAL | cv2.COVAR_ROWS | cv2.COVAR_SCALE
    covariance, (mean,) = cv2.calcCovarMatrix(samples, np.empty(0), flags)
    mixing = cv2.solve(covariance[:3, :3] + _MATRIX_RIDGE * np.eye(3), covariance[:3, 3:])[1].T
    matrix = (IDENTITY_MATRIX + np.c_[mixing, mean[3:] - mixing @ mean[:3]]).astype(np.float32)

    mixed = np.asarray(cv2.transform(source, matrix), np.float32)
    residual = target - mixed
    mixed_mean, residual_mean = _compute_local_mean(mixed), _compute_local_mean(residual)
    variance = _compute_local_mean(mixed * mixed) - mixed_mean * mixed_mean
    cross_covariance = _compute_local_mean(mixed * residual) - mixed_mean * residual_mean
    slope = cross_covariance / (variance + _GRID_RIDGE)
    return Correction(matrix, np.dstack([1 + slope, residual_mean - slope * mixed_mean]))
