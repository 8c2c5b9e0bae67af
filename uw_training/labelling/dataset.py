"""`uw-train label`: writes frames and the teacher's labels as a dataset of pairs with maps."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from uw_enhance.atomic_io import atomic_output
from uw_enhance.correction.apply_numba import apply_correction
from uw_enhance.correction.fit import fit_correction
from uw_enhance.correction.parameters import Correction
from uw_enhance.frame import FloatArray, Frame, ImageArray, PixelFormat
from uw_enhance.media.visualization import write_rgb
from uw_training.data.augmentation import to_tensor
from uw_training.data.datasets import MAP_DIRECTORIES, limit_size

MAX_SIDE = 384
INPUT_SIZE = 224  # the side of a teacher's input; for DINOv2, 16×16 patches of 14 pixels
# Maps N×3×`INPUT_SIZE`×`INPUT_SIZE` images in [0, 1] to tensors on the CPU: the raw and the
# enhanced thumbnail, N×3×64×64, then the transmission and the background light, N×3×16×16.
LabelFunction = Callable[[Tensor], list[Tensor]]


class Label(NamedTuple):
    """An H×W×3 uint8 image, the teacher's correction for it, and its 16×16×3 maps in [0, 1]."""

    raw: ImageArray
    correction: Correction
    transmission: FloatArray
    background_light: FloatArray


def label_images(predict_labels: LabelFunction, images: Iterable[ImageArray]) -> Iterator[Label]:
    """Yield the label of each H×W×3 uint8 RGB image, downscaled to `MAX_SIDE`."""
    for chunk in batched((limit_size(image, MAX_SIDE) for image in images), 32):
        inputs = to_tensor([cv2.resize(image, (INPUT_SIZE, INPUT_SIZE)) for image in chunk])
        outputs = (
            batch.permute(0, 2, 3, 1).contiguous().numpy() for batch in predict_labels(inputs)
        )
        for raw, thumbnail, scene, transmission, light in zip(chunk, *outputs, strict=True):
            yield Label(raw, fit_correction(thumbnail, scene), transmission, light)


def write_labels(labels: Iterable[Label], output: Path) -> int:
    """Write `labels` to the directory `output`, numbered in order, and return their count."""
    count = 0
    with atomic_output(output, merge=True) as partial:
        for count, (raw, correction, *maps) in enumerate(labels, 1):
            images = [raw, apply_correction(Frame(raw), correction, PixelFormat())]
            images += [np.rint(values * 255).astype(np.uint8) for values in maps]
            for name, image in zip(("raw", "reference", *MAP_DIRECTORIES), images, strict=True):
                (partial / name).mkdir(parents=True, exist_ok=True)
                write_rgb(partial / name / f"{count:06}.png", image)
    return count
