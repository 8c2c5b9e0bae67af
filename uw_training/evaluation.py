"""Scoring a model through its public interface. Each scorer yields one row per image."""

import csv
import io
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.stats import spearmanr
from torch import Tensor

from uw_enhance.enhancer import Enhancer
from uw_enhance.errors import InputError
from uw_enhance.frame import ImageArray
from uw_enhance.media.image_io import find_files, read_rgb
from uw_enhance.quality import metrics
from uw_enhance.runtime.base import MAP_SIZE
from uw_training.data import datasets
from uw_training.data.synthetic_dataset import synthesize_dataset, to_image_array

Row = dict[str, Any]  # "name" is a string; the other values are floats
EVALUATION_SEED = 1234  # samples water parameters that no bundled recipe trains on


def score_images(enhancer: Enhancer, directory: Path) -> Iterator[Row]:
    """Yield UIQM and both UCIQE variants, and PSNR, SSIM and MSE if `directory` contains pairs."""
    items: Iterator[tuple[str, ImageArray, ImageArray | None]]
    if datasets.find_layout(directory, datasets.PAIR_LAYOUTS):
        items = (pair[:3] for pair in datasets.read_pairs(directory))
    elif files := find_files(directory):
        items = ((path.relative_to(directory).as_posix(), read_rgb(path), None) for path in files)
    else:
        raise InputError(f"{directory} contains no images")
    for name, raw, reference in items:
        image = enhancer(raw).image
        scores = {} if reference is None else metrics.compute_reference_scores(image, reference)
        scores |= metrics.compute_uiqm(image) | metrics.compute_uciqe(image)
        yield {"name": name} | scores | metrics.compute_uciqe_papers(image)


def resize_to_map(values: Tensor) -> ImageArray:
    """Resize 3×H×W `values` to the 64×64×3 shape of a published map, by area averaging."""
    pixels = values.permute(1, 2, 0).numpy()
    return cv2.resize(pixels, (MAP_SIZE, MAP_SIZE), interpolation=cv2.INTER_AREA)


def score_maps(enhancer: Enhancer, rgbd_path: Path) -> Iterator[Row]:
    """Yield the maps' mean absolute errors on the in-air RGB-D scenes under each water type.

    `*_constant` is the error of the best constant estimate: the dataset's per-channel median.
    `t_mean` is the mean over the channels of t, which a single-channel MTUR-Net can also estimate.
    """
    names, estimates, targets = [], [], []
    for name, sample in synthesize_dataset(rgbd_path, EVALUATION_SEED):
        result = enhancer(to_image_array(sample.image))
        names.append(name)
        estimates.append(np.stack([result.transmission, result.background_light]).astype("f2"))
        targets.append(np.stack([resize_to_map(values) for values in sample[2:]]).astype("f2"))
    # In each, axis 0 selects the estimate or the ground truth.
    transmission, light = np.moveaxis(np.array([estimates, targets], np.float32), 2, 0)
    maps = {"t": transmission, "t_mean": transmission.mean(4, keepdims=True), "B": light}
    columns = {}
    for key, (estimate, target) in maps.items():
        columns[f"{key}_error"] = np.abs(estimate - target).mean((1, 2, 3))
        columns[f"{key}_constant"] = np.abs(np.median(target, (0, 1, 2)) - target).mean((1, 2, 3))
    for index, name in enumerate(names):
        yield {"name": name} | {key: float(values[index]) for key, values in columns.items()}


def score_range(enhancer: Enhancer, rgbd_path: Path) -> Iterator[Row]:
    """Yield Spearman's correlation of -log t with measured range, on underwater RGB-D scenes.

    Each image is also scored upside down, because the row index predicts range in upright images.
    """
    for scene in datasets.read_rgbd(rgbd_path):
        row: Row = {"name": scene.name}
        for key, stride in (("upright", 1), ("upside_down", -1)):
            transmission = enhancer(scene.rgb[::stride]).transmission[::stride].mean(2)
            haze = cv2.resize(-np.log(np.maximum(transmission, 1e-6)), scene.depth.shape[::-1])
            is_known = scene.depth > 0
            row[key] = float(spearmanr(haze[is_known], scene.depth[is_known]).statistic)
        yield row | {"range_correlation": (row["upright"] + row["upside_down"]) / 2}


SCORERS = {"picture": score_images, "maps": score_maps, "range": score_range}  # by --measure


def compute_mean_row(rows: list[Row]) -> Row:
    """Return a row named "mean" with the mean of each numeric column of non-empty `rows`."""
    keys = [key for key in rows[0] if key != "name"]
    return {"name": "mean"} | {key: statistics.fmean(row[key] for row in rows) for key in keys}


def format_table(rows: list[Row]) -> str:
    """Return `rows` as right-aligned text columns, with a header line."""
    lines = [list(rows[0])]
    lines += [[name, *(f"{value:.4f}" for value in rest)] for name, *rest in map(dict.values, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def format_csv(rows: list[Row]) -> str:
    """Return `rows` as CSV. A name that a spreadsheet would evaluate gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    for row in rows:
        is_formula = row["name"].lstrip().startswith(("=", "+", "-", "@"))
        writer.writerow(row | {"name": f"'{row['name']}"} if is_formula else row)
    return text.getvalue()
