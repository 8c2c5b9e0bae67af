"""The image formation model and the classical priors. Images are N×3×H×W tensors in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional as F

QUANTILES = (0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1.0)
STRETCH_TAIL = 0.002  # the fraction of pixels that the bundled stretches saturate at each end
# The lower bound of a channel's range in the contrast stretch, which limits the gain to 5. An empty
# red channel contains only noise.
MIN_STRETCH_RANGE = 0.2
# The content weight rises from 0 to 1 between these values of the largest channel's deviation.
_EMPTY_STD, _CONTENT_STD = 1.5 / 255, 5 / 255


def form_image(scene: Tensor, transmission: Tensor, background_light: Tensor) -> Tensor:
    """Return I = J·t + B·(1 - t), equation 1 of both papers. The arguments broadcast."""
    return scene * transmission + background_light * (1 - transmission)


def _compute_dark_channel(image: Tensor) -> Tensor:
    """Return the N×1×H×W minimum over the channels and a patch of 15/256 of the shorter side."""
    radius = max(1, round(min(image.shape[2:]) * 7 / 256))
    negated = F.max_pool2d(-image.amin(1, keepdim=True), (2 * radius + 1, 1), 1, (radius, 0))
    return -F.max_pool2d(negated, (1, 2 * radius + 1), 1, (0, radius))


def estimate_background_light(image: Tensor) -> Tensor:
    """Return the N×3×1×1 mean color of the haziest 1% of `image`.

    Haze is ranked by the dark channel of green and blue, because red is low at every range.
    """
    haze = _compute_dark_channel(image[:, 1:]).flatten(2)
    haziest = haze.topk(max(1, haze.shape[2] // 100)).indices
    return image.flatten(2).gather(2, haziest.expand(-1, 3, -1)).mean(2)[..., None, None]


def estimate_dark_channel_transmission(image: Tensor, background_light: Tensor) -> Tensor:
    """Return MTUR-Net's equation 2, N×1×H×W in [0, 1], for a broadcastable `background_light`."""
    return (1 - _compute_dark_channel(image / background_light.clamp_min(1e-3))).clamp(0, 1)


def compute_contrast_stretch(thumbnail: Tensor, tail_fraction: float = 0) -> tuple[Tensor, Tensor]:
    """Return the gain and offset, each N×3×1×1, that map each channel of `thumbnail` to [0, 1].

    `tail_fraction` of the pixels saturate at each end.
    """
    values = thumbnail.flatten(2).contiguous()  # reductions are slow on channels-last memory
    rank = int(tail_fraction * values.shape[2]) + 1
    low, high = (values.topk(rank, largest=top).values[..., -1:, None] for top in (False, True))
    value_range = (high - low).clamp_min(MIN_STRETCH_RANGE)
    return 1 / value_range, 0.5 - (low + high) / (2 * value_range)


def compute_quantiles(image: Tensor) -> Tensor:
    """Return the `QUANTILES` of each channel of the N×3×H×W `image`, as N×3×K."""
    ordered = image.flatten(2).sort().values
    # Indexing with a list would create a host tensor, which a CUDA graph cannot capture.
    ranks = [round(quantile * (ordered.shape[2] - 1)) for quantile in QUANTILES]
    return torch.stack([ordered[..., rank] for rank in ranks], 2)


def compute_content_weight(thumbnail: Tensor) -> Tensor:
    """Return N×1×1×1 weights: 0 for a uniform `thumbnail`, rising to 1 for one with content."""
    thumbnail = thumbnail.contiguous()
    centered = thumbnail - thumbnail.mean((2, 3), keepdim=True)
    deviation = centered.square().mean((2, 3), keepdim=True).amax(1, keepdim=True).sqrt()
    return ((deviation - _EMPTY_STD) / (_CONTENT_STD - _EMPTY_STD)).clamp(0, 1)
