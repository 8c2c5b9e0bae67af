"""A synthetic underwater scene from scikit-image's stereo pair. The project bundles no video."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from skimage import data

from uw_enhance.frame import FloatArray, ImageArray
from uw_training.data.augmentation import to_tensor
from uw_training.data.datasets import fill_holes
from uw_training.data.synthesis import apply_water, sample_water
from uw_training.data.synthetic_dataset import to_image_array

# Middlebury's calibration, at this size: range = baseline × focal / (disparity + offset).
_BASELINE_M, _FOCAL_PIXELS, _OFFSET_PIXELS = 0.193, 994.978, 31.086


def generate_stereo_pair(water_type: str = "3") -> tuple[ImageArray, ImageArray, FloatArray]:
    """Render the stereo pair in water of the Jerlov type `water_type`.

    Returns:
        The left and right views, 500×741×3 uint8 RGB, and the left view's disparity in pixels,
        500×741, which is infinite where it is unknown.
    """
    left, right, disparity = data.stereo_motorcycle()
    left_m = (_BASELINE_M * _FOCAL_PIXELS / (disparity + _OFFSET_PIXELS)).astype(np.float32)
    rows, columns = np.nonzero(np.isfinite(disparity) & (np.arange(left.shape[1]) >= disparity))
    right_m = np.zeros_like(left_m)
    right_m[rows, np.rint(columns - disparity[rows, columns]).astype(int)] = left_m[rows, columns]
    water = sample_water([water_type], np.random.default_rng(0))
    ones = torch.ones(1, 1, 1, 1)
    water = water._replace(depth_m=2 * ones, surface_weight=ones, scattering=0.75 * ones)
    ranges_m = to_tensor([fill_holes(left_m), fill_holes(right_m)])
    views = apply_water(to_tensor([left, right]), 2.2 * ranges_m - 3.2, water).image
    return to_image_array(views[0]), to_image_array(views[1]), disparity


def generate_clip(frame_count: int, size: tuple[int, int] = (1280, 720)) -> Iterator[ImageArray]:
    """Yield `frame_count` uint8 RGB frames of a slow pan with noise; `size` is (width, height)."""
    scene, rng = generate_stereo_pair()[0], np.random.default_rng(0)
    scale = max(size[0] / (scene.shape[1] - 60), size[1] / scene.shape[0])
    for index in range(frame_count):
        shift = -scale * 30 * (1 - np.cos(index / 30)), (size[1] - scale * scene.shape[0]) / 2
        transform = np.c_[scale * np.eye(2), shift]
        view = cv2.warpAffine(scene, transform, size, borderMode=cv2.BORDER_REPLICATE)
        yield cv2.add(view, rng.integers(0, 4, view.shape, np.uint8))
