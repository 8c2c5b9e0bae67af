"""Fine-tuning a network of any architecture toward a site's targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from uw_enhance.frame import Frame, ImageArray
from uw_enhance.models.base import Network
from uw_enhance.quality.sanity_checks import generate_noisy_frame
from uw_training.losses import apply_leaky_clip

_LEARNING_RATE, _WARMUP_STEPS = 3e-4, 20
_CROP_COUNT, _EMPTY_FRAME_COUNT = 192, 32
_CROPS_PER_STEP = 5
_MIN_CROP_SCALE = 0.7
_PREDICTION_BATCH_SIZE = 8
_NEW_COLOR_MARGIN = 0.03
_CLIPPING_MARGIN = 0.08  # from black and white, for the detail that a thumbnail averages out


class Samples(NamedTuple):
    """N×3×S×S thumbnails, and the original network's image for each.

    `anchors` are its other outputs, which fine-tuning preserves.
    """

    frames: Tensor
    images: Tensor
    anchors: list[Tensor]


def _run_network(network: Network, frames: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the unclipped image, and the maps and the learned grid if there is one."""
    prediction = network(frames)
    anchors = prediction.transmission, prediction.background_light, prediction.learned_grid
    return prediction.image, [anchor for anchor in anchors if anchor is not None]


@torch.no_grad()
def _predict_samples(network: Network, frames: Sequence[ImageArray]) -> Samples:
    thumbnails = np.stack([Frame(rgb).compute_thumbnail(network.settings.size) for rgb in frames])
    inputs = torch.from_numpy(thumbnails).permute(0, 3, 1, 2).to(next(network.parameters()).device)
    chunks = (_run_network(network, chunk) for chunk in inputs.split(_PREDICTION_BATCH_SIZE))
    images, anchors = zip(*chunks, strict=True)
    return Samples(
        inputs, torch.cat(images).clamp(0, 1), list(map(torch.cat, zip(*anchors, strict=True)))
    )


def sample_site(
    network: Network, frames: Sequence[ImageArray], rng: np.random.Generator
) -> Samples:
    """Return the outputs of `network` for random crops and mirror images of uint8 RGB `frames`."""
    crops = []
    for index in range(_CROP_COUNT):
        frame = frames[index * len(frames) // _CROP_COUNT]
        shape = np.array(frame.shape[:2])
        height, width = np.ceil(shape * rng.uniform(_MIN_CROP_SCALE, 1.1, 2).clip(max=1)).astype(
            int
        )
        top, left = rng.integers(shape - (height, width) + 1)
        crop = frame[top : top + height, left : left + width]
        crops.append(np.ascontiguousarray(crop[:, :: rng.choice([1, -1])]))
    return _predict_samples(network, crops)


def _sample_empty_frames(network: Network, rng: np.random.Generator) -> Samples:
    """Return the outputs of `network` for gradients of open water and of darkness."""
    frames = []
    for index in range(_EMPTY_FRAME_COUNT):
        red, green, blue = rng.integers(2, (60, 160, 170) if index % 2 else (10, 10, 10)).tolist()
        frames.append(generate_noisy_frame((red, green, blue), int(rng.integers(10, 50))))
    return _predict_samples(network, frames)


def _compute_distance(actual: Tensor, expected: Tensor) -> Tensor:
    """Return a smooth L1 loss. With plain L1, outputs that already match add gradient noise."""
    return F.smooth_l1_loss(actual, expected, beta=0.02)


def _compute_new_color_loss(images: Tensor, originals: Tensor) -> Tensor:
    """Penalize chroma that is not between neutral and the chroma of `originals`.

    A network that cannot reproduce its targets exactly would otherwise overshoot in some regions.
    """
    chroma, original = (rgb - rgb.mean(1, keepdim=True) for rgb in (images, originals))
    scale = (chroma * original).sum(1) / (original.square().sum(1) + 1e-6)
    residual = chroma - scale.clamp(0, 1)[:, None] * original
    return ((residual.square().sum(1) + 1e-8).sqrt() - _NEW_COLOR_MARGIN).relu().mean()


def _compute_loss(network: Network, batch: Samples, targets: Tensor) -> Tensor:
    unclipped, anchors = _run_network(network, batch.frames)
    images = apply_leaky_clip(unclipped)
    brightest, expected = unclipped.amax(1), targets.amax(1)
    clipping = (brightest - expected.clamp_min(1 - _CLIPPING_MARGIN)).relu()
    clipping = clipping + (expected.clamp_max(_CLIPPING_MARGIN) - brightest).relu()
    return (
        _compute_distance(images, targets)
        + 2 * clipping.mean()
        + 4 * _compute_new_color_loss(images, batch.images)
        + sum(map(_compute_distance, anchors, batch.anchors))
    )


def _freeze_map_parameters(network: Network, frames: Tensor) -> None:
    """Freeze the parameters that do not affect the image, such as MetaUE's two map networks."""
    network(frames[:1]).image.sum().backward()
    for parameter in network.parameters():
        parameter.requires_grad_(parameter.grad is not None)


def finetune_network(
    network: Network, site: Samples, targets: Tensor, steps: int, rng: np.random.Generator
) -> None:
    """Train `network` in place to map `site.frames` to `targets`.

    Its output for frames without content is preserved. It stays in evaluation mode, so that one
    site does not change batch norm statistics.
    """
    empty = _sample_empty_frames(network, rng)
    site_columns = targets, site.frames, site.images, *site.anchors
    empty_columns = empty.images, empty.frames, empty.images, *empty.anchors
    columns = list(map(torch.cat, zip(site_columns, empty_columns, strict=True)))
    _freeze_map_parameters(network, site.frames)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for step in tqdm(range(steps), "adapting", disable=None):
        warmup = min(1, (step + 1) / _WARMUP_STEPS)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * warmup * (1 - step / steps)
        indices = rng.integers(len(site.frames), size=_CROPS_PER_STEP).tolist()
        indices.append(len(site.frames) + step % _EMPTY_FRAME_COUNT)
        expected, frames, images, *anchors = (column[indices] for column in columns)
        optimizer.zero_grad()
        _compute_loss(network, Samples(frames, images, anchors), expected).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
