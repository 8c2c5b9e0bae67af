"""Adapting a model to one site from raw frames, and verifying the result on held-out frames."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from uw_enhance.enhancer import Enhancer
from uw_enhance.errors import InputError
from uw_enhance.frame import Frame, ImageArray
from uw_enhance.media.frame_sampler import FrameSampler
from uw_enhance.media.visualization import build_image_grid, downscale_to_width
from uw_enhance.models.metadata import WeightsMetadata
from uw_enhance.models.serialization import load_network, save_network
from uw_enhance.physics import compute_content_weight
from uw_training.adaptation import finetuning, targets
from uw_training.adaptation.acceptance import Comparison, compare_scores
from uw_training.adaptation.scores import score_model

FRAME_COUNT = 120  # the number of frames to sample from the input
_MIN_FRAME_COUNT = 8
_WORKING_WIDTH, _PREVIEW_ROWS = 480, 6
_HELD_OUT_RANGES = ((0.25, 0.35), (0.85, 1.0))  # as fractions of the sampled frames
_GAP_FRACTION = 0.05  # of the sampled frames, unused on each side of a held-out range
# The mean difference between outputs and targets, in 8-bit levels. Below the first, training is
# skipped. Above the second, the model does not suit the water, so an absent gain is a failure.
_NEGLIGIBLE_ERROR_LEVELS, _LARGE_ERROR_LEVELS = 3.0, 10.0

Outcome = Literal["adapted", "unneeded", "failed"]


class Site(NamedTuple):
    """The H×W×3 uint8 RGB frames of one input, in time order, at the working width."""

    name: str
    training: list[ImageArray]
    held_out: list[ImageArray]


class AdaptationResult(NamedTuple):
    """The outcome of `adapt_model`.

    Attributes:
        outcome: Whether weights were written, were not needed, or were rejected.
        reason: The measurements that decided `outcome`.
        comparisons: The scores on the held-out frames; empty if training was skipped.
        preview: A uint8 RGB grid of held-out frames: raw, before and, if trained, after.
    """

    outcome: Outcome
    reason: str
    comparisons: list[Comparison]
    preview: ImageArray


def split_indices(count: int) -> tuple[list[int], list[int]]:
    """Return the training and held-out indices of `count` frames, with a gap between the two."""
    held_out = [
        index
        for start, end in _HELD_OUT_RANGES
        for index in range(round(start * count), round(end * count))
    ]
    gap = max(1, round(_GAP_FRACTION * count))
    distances = np.abs(np.arange(count)[:, None] - held_out).min(1)
    return np.flatnonzero(distances > gap).tolist(), held_out


def read_site(source: FrameSampler) -> Site:
    """Read and split the frames of `source`. Raises `InputError` if too few have content."""
    frames = []
    for frame in tqdm(source, "reading", unit="frame", disable=None):
        thumbnail = torch.from_numpy(Frame(frame.rgb).compute_thumbnail(64)).permute(2, 0, 1)
        if compute_content_weight(thumbnail[None]) == 1:
            frames.append(downscale_to_width(frame.rgb, _WORKING_WIDTH))
    if (count := len(frames)) < _MIN_FRAME_COUNT:
        message = f"{source.path} has {count} frames with content"
        raise InputError(f"{message}: adaptation requires at least {_MIN_FRAME_COUNT}")
    name = source.path.resolve().name.encode(errors="replace").decode()
    return Site(name, *([frames[index] for index in indices] for indices in split_indices(count)))


def _build_preview(frames: Sequence[ImageArray], enhancers: Sequence[Enhancer]) -> ImageArray:
    indices = np.unique(np.linspace(0, len(frames) - 1, _PREVIEW_ROWS).round().astype(int))
    rows = [
        [frames[index], *(enhancer(frames[index]).image for enhancer in enhancers)]
        for index in indices
    ]
    return build_image_grid(rows, ["raw", "before", "after"][: len(rows[0])], _WORKING_WIDTH)


def decide_outcome(comparisons: Sequence[Comparison], error_levels: float) -> tuple[Outcome, str]:
    """Return the outcome and its reason. `error_levels` is the original's error on the targets."""
    if regressions := [item.describe() for item in comparisons if item.change == "worse"]:
        return "failed", "; ".join(regressions)
    if gains := [item.describe() for item in comparisons if item.change == "better"]:
        return "adapted", "; ".join(gains)
    reason = "held-out frames gained neither feature matches nor UIQM"
    if error_levels > _LARGE_ERROR_LEVELS:
        return "failed", f"the output is {error_levels:.0f} levels from its targets, but {reason}"
    return "unneeded", reason


def adapt_model(
    site: Site, weights: WeightsMetadata, output: Path, steps: int, seed: int, device: str
) -> AdaptationResult:
    """Fine-tune a model on `site.training`, and write it only if `site.held_out` improves.

    Args:
        site: The raw frames.
        weights: The model to adapt.
        output: The path of the adapted weights.
        steps: The number of optimizer steps, at least 1.
        seed: The non-negative seed of crops and batches.
        device: The PyTorch device name.
    """
    rng, enhancers = np.random.default_rng(seed), [Enhancer(weights.path, device)]
    network = load_network(weights).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    samples = finetuning.sample_site(network, site.training, rng)
    correction = targets.estimate_correction(samples.frames, samples.images)
    images = targets.apply_correction(samples.frames, samples.images, correction)
    error_levels = 255 * float((images - samples.images).abs().mean())
    if error_levels < _NEGLIGIBLE_ERROR_LEVELS:
        reason = f"correcting its color and contrast would change {error_levels:.1f} of 255 levels"
        return AdaptationResult("unneeded", reason, [], _build_preview(site.held_out, enhancers))

    finetuning.finetune_network(network, samples, images, steps, rng)
    with tempfile.TemporaryDirectory() as directory:
        # The scores are those of the stored precision, through the public interface.
        save_network(network, candidate := Path(directory, output.name), weights.training)
        enhancers.append(Enhancer(candidate, device))
        scores = (score_model(enhancer, enhancers[0], site.held_out) for enhancer in enhancers)
        comparisons = compare_scores(*scores)
        preview = _build_preview(site.held_out, enhancers)
    outcome, reason = decide_outcome(comparisons, error_levels)
    if outcome == "adapted":
        entry = {
            "stage": "adapt",
            "data": [site.name],
            "terms": [*weights.terms, f"{site.name}: its owner's terms"],
            "steps": steps,
            "seed": seed,
            "correction": {
                name: values.squeeze().tolist() for name, values in correction._asdict().items()
            },
            "scores": [comparison._asdict() for comparison in comparisons],
        }
        save_network(network, output, [*weights.training, entry])
    return AdaptationResult(outcome, reason, comparisons, preview)
