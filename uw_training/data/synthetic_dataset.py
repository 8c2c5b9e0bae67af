"""A synthetic dataset at the RGB-D scenes' full resolution, for evaluation or for export."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm import tqdm

from uw_enhance.atomic_io import atomic_output
from uw_enhance.frame import ImageArray
from uw_enhance.media.visualization import build_image_grid, write_rgb
from uw_training.data.augmentation import to_tensor
from uw_training.data.datasets import fill_holes, read_rgbd
from uw_training.data.synthesis import WATER_TYPES, SyntheticSample, apply_water, sample_water
from uw_training.recipe import DataSettings

# The output subdirectory and bit depth for each field of `SyntheticSample`, in order.
_SUBDIRECTORY_BITS = {"raw": 8, "reference": 8, "transmission": 16, "background_light": 16}
_PREVIEW_SCENE_COUNT = 4


def to_image_array(image: Tensor, bits: int = 8) -> ImageArray:
    """Convert 3×H×W `image` in [0, 1] to H×W×3 unsigned integers of 8 or 16 `bits`."""
    pixels = image.permute(1, 2, 0).contiguous().numpy()
    return np.asarray(np.rint(pixels * (2**bits - 1)), f"uint{bits}")


def read_scenes(rgbd_path: Path, rng: np.random.Generator) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Yield each scene's name, 1×3×H×W image in [0, 1], and 1×1×H×W range in meters.

    `rng` samples the scale of relative depth.
    """
    for name, rgb, depth, is_relative in read_rgbd(rgbd_path):
        scale = rng.uniform(*DataSettings().far_m) if is_relative else 1
        yield name, to_tensor([rgb]), to_tensor([fill_holes(depth)]) * scale


def synthesize_dataset(
    rgbd_path: Path, seed: int, limit: int | None = None
) -> Iterator[tuple[str, SyntheticSample]]:
    """Yield a name and 3×H×W tensors for each of the first `limit` scenes and each water type."""
    rng = np.random.default_rng(seed)
    for name, scene, range_m in islice(read_scenes(rgbd_path, rng), limit):
        for water_type in WATER_TYPES:
            sample = apply_water(scene, range_m, sample_water([water_type], rng))
            yield f"{name}_{water_type}", SyntheticSample(*(tensor[0] for tensor in sample))


def _build_water_type_grid(rgbd_path: Path, seed: int) -> ImageArray:
    """Return an image grid with a row per scene, in which only the attenuation varies."""
    rng, rows = np.random.default_rng(seed), []
    for _, scene, range_m in islice(read_scenes(rgbd_path, rng), _PREVIEW_SCENE_COUNT):
        water = sample_water(list(WATER_TYPES), rng)
        water = water.select_rows([0] * len(WATER_TYPES))._replace(attenuation=water.attenuation)
        images = apply_water(scene, range_m, water).image
        rows.append([to_image_array(image) for image in (scene[0], *images)])
    return build_image_grid(rows, ["in air", *(f"type {name}" for name in WATER_TYPES)], 192)


def write_dataset(rgbd_path: Path, output: Path, seed: int, limit: int | None) -> int:
    """Write the result of `synthesize_dataset` to the directory `output`; return the pair count.

    The pairs have a layout that `read_pairs` accepts. The ground-truth maps are 16-bit PNG files.
    """
    pair_count, samples = 0, synthesize_dataset(rgbd_path, seed, limit)
    with atomic_output(output, merge=True) as partial:
        for name, sample in tqdm(samples, "synthesize", disable=None):
            pair_count += 1
            for (subdirectory, bits), image in zip(_SUBDIRECTORY_BITS.items(), sample, strict=True):
                path = partial / subdirectory / f"{name}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                write_rgb(path, to_image_array(image, bits))
        write_rgb(partial / "water_types.png", _build_water_type_grid(rgbd_path, seed))
    return pair_count
