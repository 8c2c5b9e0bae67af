"""Readers for paired and RGB-D datasets, in their published directory layouts."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import h5py
import numpy as np

from uw_enhance.errors import InputError
from uw_enhance.frame import FloatArray, ImageArray
from uw_enhance.media.image_io import IMAGE_SUFFIXES, decode_image, find_files, read_rgb
from uw_enhance.media.visualization import downscale_to_width

# Each layout is the names of two subdirectories.
PAIR_LAYOUTS = (
    ("raw", "reference"),
    ("raw-890", "reference-890"),  # UIEB
    ("trainA", "trainB"),  # EUVP
    ("Inp", "GTr"),  # EUVP's test samples
    ("input", "GT"),  # LSUI
)
_RGBD_LAYOUTS = (("rgb", "depth"), ("images", "depths"))
_Layouts = tuple[tuple[str, str], ...]
DATASET_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
MAP_DIRECTORIES = ("transmission", "background_light")
Split = Literal["train", "validation"]


class Pair(NamedTuple):
    """An underwater image and its reference, both H×W×3 uint8 RGB."""

    name: str
    raw: ImageArray
    reference: ImageArray
    maps: tuple[ImageArray, ...] = ()  # if labelled, t and B as h×w×3 uint8


class RgbdScene(NamedTuple):
    """An H×W×3 uint8 RGB image and its H×W depth: in meters, or in [0, 1] if `is_relative`.

    A depth of 0 is unknown.
    """

    name: str
    rgb: ImageArray
    depth: FloatArray
    is_relative: bool


def find_layout(directory: Path, layouts: _Layouts) -> tuple[Path, Path] | None:
    """Return the subdirectories of the first of `layouts` in `directory`, ignoring case."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    children = {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}
    for first, second in layouts:
        if first.lower() in children and second.lower() in children:
            return children[first.lower()], children[second.lower()]
    return None


def _index_files(directory: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in find_files(directory, DATASET_SUFFIXES):
        name = path.relative_to(directory).with_suffix("").as_posix()
        if name in files:
            raise InputError(f"cannot pair {files[name]} and {path}: only their suffixes differ")
        files[name] = path
    return files


def _match_files(directory: Path, layouts: _Layouts) -> list[tuple[str, Path, Path]]:
    """Return each relative name, without a suffix, and its file in each subdirectory."""
    subdirectories = find_layout(directory, layouts)
    if subdirectories is None:
        expected = ", ".join(f"{first}/ with {second}/" for first, second in layouts)
        raise InputError(f"{directory} has none of the known layouts: {expected}")
    first, second = map(_index_files, subdirectories)
    if unpaired := [str((first | second)[name]) for name in sorted(first.keys() ^ second.keys())]:
        raise InputError(f"{len(unpaired)} files are unpaired: {', '.join(unpaired[:10])}")
    if not first:
        raise InputError(f"{subdirectories[0]} contains no images")
    return [(name, path, second[name]) for name, path in first.items()]


def limit_size(rgb: ImageArray, max_side: int | None) -> ImageArray:
    """Downscale H×W×3 `rgb` to at most `max_side` pixels per side; None is no limit."""
    height, width = rgb.shape[:2]
    if max_side is None:
        return rgb
    return downscale_to_width(rgb, max(1, width * max_side // max(height, width)))


def read_pairs(directory: Path, max_side: int | None = None) -> Iterator[Pair]:
    """Yield the pairs in `directory`, downscaled to at most `max_side` pixels per side."""
    for name, raw_path, reference_path in _match_files(directory, PAIR_LAYOUTS):
        raw, reference = read_rgb(raw_path), read_rgb(reference_path)
        if raw.shape != reference.shape:
            raise InputError(f"{raw_path} and {reference_path} differ in size")
        yield Pair(name, limit_size(raw, max_side), limit_size(reference, max_side))


def read_labelled_pairs(directory: Path, max_side: int | None = None) -> Iterator[Pair]:
    """Yield the pairs of `read_pairs` with their maps, as `uw-train label` writes them."""
    for pair in read_pairs(directory, max_side):
        paths = (directory / name / f"{pair.name}.png" for name in MAP_DIRECTORIES)
        yield pair._replace(maps=tuple(map(read_rgb, paths)))


def _read_depth(path: Path) -> tuple[FloatArray, bool]:
    """Return the depth and whether it is relative.

    The dtype sets the unit: uint8 is relative, other integers are millimeters, floats are meters.
    """
    if path.suffix.lower() == ".npy":
        try:
            depth = np.load(path).squeeze()
        except (ValueError, EOFError) as error:
            raise InputError(f"{path} is corrupt, or is not a numeric array") from error
    else:
        depth = decode_image(path.read_bytes(), cv2.IMREAD_UNCHANGED, path)
    if depth.ndim == 3 and (depth[..., :3] == depth[..., :1]).all():
        depth = depth[..., 0]  # grayscale that was saved as color
    if depth.ndim != 2:
        raise InputError(f"{path} is a color image: depth must have one channel")
    if depth.dtype == np.uint8:
        return depth / 255, True
    return (depth if depth.dtype.kind == "f" else depth / 1000), False


def _read_nyu_mat(path: Path) -> Iterator[RgbdScene]:
    """Read NYU's labelled file. Its format, MATLAB 7.3, is HDF5 with the axes reversed."""
    try:
        with h5py.File(path) as file:
            for index, (rgb, depth) in enumerate(zip(file["images"], file["depths"], strict=True)):
                yield RgbdScene(f"{index:05}", np.ascontiguousarray(rgb.T), depth.T, False)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not NYU's labelled .mat file ({error})") from error


def read_rgbd(path: Path, max_side: int | None = None) -> Iterator[RgbdScene]:
    """Yield the scenes in `path`, a directory or a .mat file, at most `max_side` pixels a side."""
    if path.suffix.lower() == ".mat":
        scenes = _read_nyu_mat(path)
    else:
        files = _match_files(path, _RGBD_LAYOUTS)
        scenes = (RgbdScene(name, read_rgb(rgb), *_read_depth(depth)) for name, rgb, depth in files)
    for name, rgb, depth, is_relative in scenes:
        if rgb.shape[:2] != depth.shape:
            raise InputError(f"{path}: the image and the depth of '{name}' differ in size")
        depth = np.where(np.isfinite(depth) & (depth > 0), depth, 0).astype(np.float32)
        if not depth.any():
            raise InputError(f"{path}: the depth of '{name}' is unknown at every pixel")
        rgb = limit_size(rgb, max_side)
        resized = cv2.resize(depth, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        yield RgbdScene(name, rgb, np.asarray(resized, np.float32), is_relative)


def fill_holes(depth: FloatArray) -> FloatArray:
    """Return H×W `depth` with each 0 replaced by the nearest nonzero value."""
    is_unknown = depth == 0
    if not is_unknown.any():
        return depth
    _, nearest = cv2.distanceTransformWithLabels(
        is_unknown.astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.asarray(depth[~is_unknown][nearest.astype(np.intp) - 1], np.float32)


def split_dataset[Item: (Pair, RgbdScene)](
    items: Iterable[Item], validation_fraction: float
) -> dict[Split, list[Item]]:
    """Split `items` by a hash of their names, so that the split does not depend on the seed.

    `validation_fraction` is in [0, 1). At least one item is left for training.
    """
    ordered = sorted(items, key=lambda item: zlib.crc32(item.name.encode(errors="replace")))
    count = min(int(np.ceil(validation_fraction * len(ordered))), len(ordered) - 1)
    return {"train": ordered[count:], "validation": ordered[:count]}
