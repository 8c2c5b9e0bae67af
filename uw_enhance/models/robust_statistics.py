"""Color statistics of a thumbnail that ignore borders, overlays and small bright objects."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from uw_enhance.physics import MIN_STRETCH_RANGE

LEVEL_COUNT = 10
# A channel's range extends this many one-sided eighth-moment deviations from its mean. That is the
# 0.2% tail of a normal distribution. Unlike a quantile, it is smooth and needs no sort.
_RANGE_DEVIATIONS = 1.75
# A pixel's weight falls to 0 between these multiples of the mean deviation above the mean color.
_OUTLIER_START, _OUTLIER_END = 3.5, 6.0
_MAX_BRIGHTNESS_GAIN = 3.0
# The width of the frame's margins, as fractions of its sides. They cover the bars around a 4:3
# image in a 16:9 frame, and a line of text. The weight rises over `_RAMP` inside them.
_MARGIN_X, _MARGIN_Y, _RAMP = 0.11, 0.08, 0.08


class ColorStatistics(NamedTuple):
    """The statistics of N thumbnails of S×S pixels.

    Attributes:
        filled: N×3×S×S, the thumbnail with `mean` in the black regions that touch its edge.
        mean: N×3×1, the weighted mean color.
        levels: N×3×`LEVEL_COUNT`, the values of each compensated channel at its mean and in its
            tails.
        stretched_levels: `levels` after the stretch.
        stretch: N×3×4, the affine matrix that compensates the channels and stretches them.
    """

    filled: Tensor
    mean: Tensor
    levels: Tensor
    stretched_levels: Tensor
    stretch: Tensor


def _erode(mask: Tensor) -> Tensor:
    return -F.max_pool2d(-mask, 3, 1, 1)


def _find_interior(thumbnail: Tensor) -> Tensor:
    """Return 0 for each pixel that a straight run of black pixels connects to an edge, else 1."""
    brightness = thumbnail.amax(1, keepdim=True)
    threshold = 0.012 + 0.12 * brightness.mean((2, 3), keepdim=True)
    light = (brightness / threshold - 1).clamp(0, 1)
    from_left, from_top = light.cumsum(3), light.cumsum(2)
    horizontal = from_left.minimum(from_left[..., -1:] - from_left + light)
    vertical = from_top.minimum(from_top[..., -1:, :] - from_top + light)
    return _erode(horizontal.minimum(vertical).clamp(max=1))


def _normalize_weights(weights: Tensor) -> Tensor:
    """Convert N×K×S×S `weights` to N×S²×K columns that sum to 1, or to 0 if all are zero."""
    columns = weights.flatten(2)
    return (columns / columns.sum(2, keepdim=True).clamp_min(1e-6)).mT


def compute_range_weight(levels: Tensor) -> Tensor:
    """Return N×1×1 weights: 0 if `levels` span only noise, rising to 1 for a frame with content."""
    return ((levels[..., 6:7] - levels[..., 2:3]).amax(1, keepdim=True) * 60 - 1.2).clamp(0, 1)


class RobustStatistics(torch.nn.Module):
    """Computes the `ColorStatistics` of N×3×`size`×`size` thumbnails in [0, 1].

    The frame's margins, which have the overlays and the vignetting, get a weight of
    1 - `center_weight` in the stretch. Half of the levels include the left and right margins.
    """

    window: Tensor
    identity: Tensor

    def __init__(self, size: int, center_weight: float) -> None:
        super().__init__()
        distance = 0.5 - torch.linspace(-0.5, 0.5, size // 2).abs()
        columns, rows = (((distance - m) / _RAMP).clamp(0, 1) for m in (_MARGIN_X, _MARGIN_Y))
        tapers = torch.stack([columns * rows[:, None], rows[:, None].expand(-1, len(columns))])
        # The outermost pixels are excluded, because a border too thin to detect would be there.
        window = (1 - center_weight * (1 - tapers))[None, :, 1:-1, 1:-1]
        self.register_buffer("window", F.pad(window, (1, 1, 1, 1)), persistent=False)
        self.register_buffer("identity", torch.eye(3), persistent=False)

    def _compute_weights(self, half: Tensor, interior: Tensor) -> tuple[Tensor, Tensor]:
        """Return two weights per pixel of `half`, and each channel's mean deviation, N×3×1.

        The first weight excludes bright outliers.
        """
        values, weights = half.flatten(2), _normalize_weights(interior * self.window[:, :1])
        centered = values - values @ weights
        distances = centered.abs()
        deviation = distances.amax(1, keepdim=True) @ weights + 0.005
        excess = centered.amax(1, keepdim=True) / deviation
        inliers = ((_OUTLIER_END - excess) / (_OUTLIER_END - _OUTLIER_START)).clamp(0, 1)
        mask = interior * _erode(inliers.view(interior.shape))
        return torch.cat([mask, interior], 1) * self.window, distances @ weights

    def forward(self, thumbnail: Tensor) -> ColorStatistics:
        half = F.avg_pool2d(thumbnail, 2).contiguous()  # enough for the masks
        interior = _find_interior(half)
        weights, deviation = self._compute_weights(half, interior)
        weights = _normalize_weights(F.interpolate(weights, scale_factor=2))
        # Marine snow is too small for those masks. An opening removes it, and limits each value.
        opened = F.max_pool2d(-F.max_pool2d(-thumbnail, 2, 1), 2, 1, 1)
        values = thumbnail.minimum(opened + deviation[..., None]).contiguous().flatten(2)
        means = values @ weights
        mean = means[..., :1]

        # A channel that is weaker than green gets part of green's signal, as in Ancuti et al. 2018.
        # The stretch then amplifies that signal, and not the weak channel's noise.
        mixing = self.identity + (mean[:, 1:2] - mean).relu() * (1 - mean) * self.identity[1]
        centered, means = mixing @ (values - mean), mixing @ means
        # The lower bound keeps the eighth powers above the denormal numbers, which are slow.
        one_sided = torch.cat([-centered, centered], 1).clamp_min(2e-3)
        squares = one_sided * one_sided
        fourth_powers = squares * squares
        eighth_moments = (fourth_powers * fourth_powers) @ weights
        deviations = torch.cat([eighth_moments**0.125, (squares @ weights).sqrt()], 2)
        below, above = (deviations * _RANGE_DEVIATIONS).chunk(2, 1)
        lows, highs = (means[..., :1] - below).relu(), (means[..., :1] + above).clamp_max(1)

        low, high = lows[..., :1], highs[..., :1]
        middle = (low + high) / 2
        target = (_MAX_BRIGHTNESS_GAIN * middle.amax(1, keepdim=True)).clamp_max(0.5)
        gain = 2 * target / (high - low).clamp_min(MIN_STRETCH_RANGE)
        offset, levels = target - middle * gain, torch.cat([means, lows, highs], 2)
        stretch = torch.cat([mixing * gain, offset], 2)
        fill = mean[..., None]
        filled = fill + (thumbnail - fill) * F.interpolate(interior, scale_factor=2)
        return ColorStatistics(filled, mean, levels, levels * gain + offset, stretch)
