"""The classical enhancement that is common on ROVs, as a baseline for the models."""

import cv2
import numpy as np

from uw_enhance.frame import ImageArray


def apply_gray_world_clahe(rgb: ImageArray) -> ImageArray:
    """Apply gray-world gains to H×W×3 uint8 `rgb`, then CLAHE (limit 2, 8×8 tiles) to Lab's L."""
    means = np.maximum(cv2.mean(rgb)[:3], 1e-3)
    lab = cv2.cvtColor(cv2.transform(rgb, np.diag(means.mean() / means)), cv2.COLOR_RGB2Lab)
    lightness = cv2.createCLAHE(2.0, (8, 8)).apply(cv2.extractChannel(lab, 0))
    return cv2.cvtColor(cv2.insertChannel(lightness, lab, 0), cv2.COLOR_Lab2RGB)
