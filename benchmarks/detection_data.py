"""The detection benchmark's images: their splits, and their enhanced versions."""

import functools
import json
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_enhance.enhancer import Enhancer
from uw_enhance.frame import ImageArray
from uw_enhance.quality.average_precision import Box
from uw_enhance.quality.baseline import apply_gray_world_clahe

WIDTH, HEIGHT = 512, 288
# The strength and local contrast of each version that the model produces.
MODEL_VERSIONS = {
    "enhanced": (1.0, 1.0),
    "strength_0.5": (0.5, 1.0),
    "local_contrast_0": (1.0, 0.0),
    "local_contrast_2": (1.0, 2.0),
}
_CLEAR_FRACTION = 0.4
_BLOCK_LENGTH, _BLOCK_PERIOD = 50, 4  # every fourth block of 50 images is for validation
_MIN_FRAME_DISTANCE = 5  # between a validation image and any training image

type Indices = NDArray[np.intp]


class Dataset(NamedTuple):
    """Images in the order of their file names, with boxes scaled to `WIDTH`×`HEIGHT`."""

    paths: list[Path]
    labels: list[list[Box]]
    is_test: NDArray[np.bool_]
    class_names: list[str]


class Split(NamedTuple):
    """Indices into a `Dataset`."""

    training: Indices
    validation: Indices
    test: Indices


def read_dataset(directory: Path) -> Dataset:
    """Read `images/` and COCO's `annotations.json`, in which each image has a `split`."""
    content = json.loads((directory / "annotations.json").read_bytes())
    images = {
        image["id"]: image
        for image in sorted(content["images"], key=lambda image: image["file_name"])
    }
    class_ids = [category["id"] for category in content["categories"]]
    labels: dict[int, list[Box]] = {image_id: [] for image_id in images}
    for annotation in content["annotations"]:
        image, (left, top, width, height) = images[annotation["image_id"]], annotation["bbox"]
        scale = [WIDTH / image["width"], HEIGHT / image["height"]] * 2
        corners = np.multiply([left, top, left + width, top + height], scale).tolist()
        labels[image["id"]].append(Box(corners, class_ids.index(annotation["category_id"])))
    return Dataset(
        [directory / "images" / image["file_name"] for image in images.values()],
        list(labels.values()),
        np.array([image["split"] == "test" for image in images.values()]),
        [category["name"] for category in content["categories"]],
    )


def split_images(is_test: NDArray[np.bool_], greenness: NDArray[np.float64]) -> dict[str, Split]:
    """Return the splits for testing in the `same` water as in training, and in `greener` water.

    Consecutive images are frames of one video, so validation excludes the neighbors of training
    images. `greener` trains on the least green 40%, and scores only images greener than those.
    """
    available, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def build_split(training: Indices, test: Indices) -> Split:
        distance = np.abs(available[:, None] - training).min(1)
        return Split(training, available[distance >= _MIN_FRAME_DISTANCE], test)

    block_indices = np.arange(len(available)) // _BLOCK_LENGTH
    is_clear = greenness <= np.quantile(greenness[available], _CLEAR_FRACTION)
    return {
        "greener": build_split(available[is_clear[available]], test[~is_clear[test]]),
        "same": build_split(available[block_indices % _BLOCK_PERIOD != 1], test),
    }


@functools.cache
def _load_enhancer(model: str) -> Enhancer:
    return Enhancer(model, "cpu", threads=1)


def _render_version(rgb: ImageArray, version: str, model: str) -> ImageArray:
    if version == "raw":
        return rgb
    if version == "baseline":
        return apply_gray_world_clahe(rgb)
    strength, local_contrast = MODEL_VERSIONS[version]
    image: ImageArray = _load_enhancer(model)(rgb, strength, local_contrast=local_contrast).image
    return image


def _write_versions(
    array_path: Path, versions: Sequence[str], model: str, index: int, path: Path
) -> float:
    """Write image `index` of each version to the array, and return green's share of its mean."""
    if (rgb := cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) is None:
        raise OSError(f"cannot read {path}")
    rgb = cv2.resize(rgb, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    array = np.load(array_path, "r+")
    for version_index, version in enumerate(versions):
        array[version_index, index] = _render_version(rgb, version, model)
    means = cv2.mean(rgb)
    return means[1] / max(sum(means), 1e-6)


def render_versions(
    paths: Sequence[Path], versions: Sequence[str], model: str, array_path: Path, pool: Executor
) -> tuple[ImageArray, NDArray[np.float64]]:
    """Return the version×image×H×W×3 array, mapped from `array_path`, and each greenness."""
    shape = len(versions), len(paths), HEIGHT, WIDTH, 3
    array = np.lib.format.open_memmap(array_path, "w+", np.uint8, shape)
    write = functools.partial(_write_versions, array_path, versions, model)
    pool.submit(write, 0, paths[0]).result()  # one worker compiles the kernel for all
    return array, np.array(list(pool.map(write, range(len(paths)), paths, chunksize=16)))
