"""The metrics in the model cards.

This benchmark reads the test sets: use it to report results, never to select settings.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch
from skimage import data

from benchmarks.common import SIZES, load_frames, print_row
from uw_enhance import Enhancer
from uw_enhance.frame import ImageArray
from uw_enhance.media.frame_sampler import FrameSampler
from uw_enhance.media.image_io import find_files, read_rgb
from uw_enhance.models.base import PixelNetwork
from uw_enhance.models.serialization import load_network
from uw_enhance.quality import metrics, sanity_checks
from uw_training import evaluation
from uw_training.data.augmentation import to_tensor
from uw_training.data.datasets import read_pairs
from uw_training.data.synthetic_dataset import to_image_array


def _compute_luminance_std(rgb: ImageArray) -> float:
    return float(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).std())


@torch.no_grad()
def _score_matrix(enhancer: Enhancer, root: Path) -> float:
    """Return the PSNR on `uieb/test` without the residual of the paper's network."""
    network, psnrs = load_network(enhancer.weights), []
    assert isinstance(network, PixelNetwork)
    for _, raw, target, _ in read_pairs(root / "uieb/test"):
        output = network.predict_context_only(to_tensor([raw])).image[0].clamp(0, 1)
        psnrs.append(metrics.compute_psnr(to_image_array(output), target))
    return fmean(psnrs)


def _compare_resolutions(native: Enhancer, root: Path) -> Iterator[float]:
    """Yield the PSNR between native and guided output, for the first frame of three clips."""
    guided = Enhancer(native.weights.path)
    for name in ("reef_720p", "rov_1080p_a", "deepfish_mangrove"):
        (frame,) = load_frames(root / f"video/{name}.mp4", SIZES["1080p"], 1)
        yield metrics.compute_psnr(native(frame).image, guided(frame).image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="lite")
    parser.add_argument("--resolution", default="guided")
    parser.add_argument("--pairs-only", action="store_true")
    arguments = parser.parse_args()
    root, enhancer = arguments.data, Enhancer(arguments.model, resolution=arguments.resolution)

    def enhance_image(rgb: ImageArray) -> ImageArray:
        return np.asarray(enhancer(rgb).image)

    def compute_identity_psnr(photographs: Iterable[ImageArray]) -> float:
        return fmean(metrics.compute_psnr(enhance_image(rgb), rgb) for rgb in photographs)

    for name in ("uieb/test", "lsui/test"):
        pairs = read_pairs(root / name)
        rows = [
            metrics.compute_reference_scores(enhance_image(raw), target)
            for _, raw, target, _ in pairs
        ]
        psnr, ssim = (fmean(row[key] for row in rows) for key in ("psnr", "ssim"))
        print_row(f"{name} PSNR, SSIM", psnr, f"{ssim:.3f}")
    if getattr(enhancer.weights.settings, "context", False):
        print_row("uieb/test PSNR of the context's matrix alone", _score_matrix(enhancer, root))
    if enhancer.is_native:
        print_row("native against guided at 1080p, dB", *_compare_resolutions(enhancer, root))
    if arguments.pairs_only:
        return
    colors = np.random.default_rng(0).integers(8, 208, (100, 3)).tolist()
    worst = sanity_checks.compute_noise_gain(enhance_image, tuple(map(tuple, colors)))
    print_row(
        "open-water noise; worst of 100 colors",
        sanity_checks.compute_noise_gain(enhance_image),
        worst,
    )
    print_row("black level", sanity_checks.compute_black_level(enhance_image))
    photographs = data.astronaut(), data.coffee(), data.chelsea(), data.stereo_motorcycle()[0]
    indoors = map(read_rgb, find_files(root / "nyu/test/rgb"))
    psnrs = map(compute_identity_psnr, (indoors, photographs))
    print_row("in-air change: nyu/test, scikit-image", *psnrs)
    turbid = sorted(map(read_rgb, find_files(root / "unpaired/uccs")), key=_compute_luminance_std)
    lamp_lit = FrameSampler(root / "video/rov_1080p_a.mp4", 1, 100)
    groups = turbid[:30], [frame.rgb for frame in lamp_lit]
    means = (fmean(enhancer(rgb).transmission.mean() for rgb in group) for group in groups)
    print_row("mean transmission: turbid, clear", *means)
    print_row(
        "turbid contrast", fmean(_compute_luminance_std(enhance_image(rgb)) for rgb in turbid[:30])
    )
    for scores in (
        evaluation.score_range(enhancer, root / "flsea"),
        evaluation.score_maps(enhancer, root / "nyu/test"),
    ):
        mean = evaluation.compute_mean_row(list(scores))
        print_row(*(f"{key} {value:.3f}" for key, value in mean.items() if key != "name"))


if __name__ == "__main__":
    main()
