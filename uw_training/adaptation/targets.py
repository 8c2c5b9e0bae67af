"""Training targets: a model's own outputs, less the errors that persist over a whole site.

One frame cannot distinguish a color cast from a colored subject, or haze from a plain seabed. The
mean over many frames can. Chroma only moves toward neutral, so a target has no color that the
output lacks. Images are N×3×H×W in [0, 1].
"""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

# Tuned for PSNR and hue error on clusters of training pairs, grouped by the color of their water.
_MIN_MEAN, _MIN_STD = 0.39, 0.18  # of the luma of a site's lit pixels
_CAST_TOLERANCE = 0.04  # as chroma over luma
_OVERSHOOT_TOLERANCE, _OVERSHOOT_REDUCTION = 0.02, 0.4
_OPEN_WATER_TEXTURE = (
    0.004  # a pixel with this texture gets half of the cast and contrast correction
)
_MAX_EXPOSURE_GAIN, _MAX_CONTRAST_GAIN = 2.0, 2.0
_MAX_DETAIL_GAIN = 4.0  # from the raw frame to the target, because noise has the same gain
_LIT_LEVEL, _LUMA_OFFSET = 0.08, 0.05


class SiteCorrection(NamedTuple):
    """The correction that a model's outputs need at one site. Adapted weights store the fields.

    Attributes:
        water_hue: 1×3×1×1, the direction of the raw frames' mean chroma; shorter if they are gray.
        cast: 1×3×1×1, the chroma over luma to remove from textured pixels.
        exposure_gain: The gain on the odds of each frame's mean luma, at least 1.
        contrast_gain: The slope of the tone curve in log odds, at least 1.
    """

    water_hue: Tensor
    cast: Tensor
    exposure_gain: Tensor
    contrast_gain: Tensor


def _split_luma(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the N×1×H×W mean of the channels, and the N×3×H×W chroma that remains."""
    luma = images.mean(1, keepdim=True)
    return luma, images - luma


def _compute_texture(images: Tensor) -> Tensor:
    """Return the N×1×H×W local amplitude of high-pass luma."""
    luma = images.mean(1, keepdim=True)
    detail = (luma - F.avg_pool2d(luma, 3, 1, 1, count_include_pad=False)).abs()
    return F.avg_pool2d(detail, 7, 1, 3, count_include_pad=False)


def _compute_lit_weight(frames: Tensor) -> Tensor:
    """Return N×1×H×W weights that exclude black borders and the dark beyond a lamp's beam."""
    return (frames.amax(1, keepdim=True) / _LIT_LEVEL).clamp(max=1) ** 4 + 1e-4


def _average_pixels(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum((2, 3), keepdim=True) / weights.sum((2, 3), keepdim=True)


def _scale_odds(values: Tensor, gain: Tensor) -> Tensor:
    return values * gain / (1 + values * (gain - 1))


def estimate_correction(frames: Tensor, outputs: Tensor) -> SiteCorrection:
    """Estimate the correction from a site's raw `frames` and a model's `outputs` for them."""
    lit, texture = _compute_lit_weight(frames), _compute_texture(outputs)
    luma, chroma = _split_luma(outputs)
    water = _split_luma(frames)[1].mean((0, 2, 3), keepdim=True)

    # Open water has no texture, and is correctly blue or green.
    surface = lit * (texture.square() + 1e-8)
    casts = _average_pixels(chroma, surface) / (_average_pixels(luma, surface) + _LUMA_OFFSET)
    cast = casts.mean(0, keepdim=True)
    cast = cast * (1 - _CAST_TOLERANCE / cast.norm().clamp_min(_CAST_TOLERANCE))

    means = _average_pixels(luma, lit)
    mean, std = means.mean(), _average_pixels((luma - means).square(), lit).sqrt().mean()
    headroom = _MAX_DETAIL_GAIN * _compute_texture(frames).mean() / (texture.mean() + 1e-6)
    exposure_gain = (_MIN_MEAN / (1 - _MIN_MEAN) * (1 - mean) / (mean + 1e-6)).minimum(headroom)
    exposure_gain = exposure_gain.clamp(1, _MAX_EXPOSURE_GAIN)
    slope = exposure_gain / (1 + mean * (exposure_gain - 1)) ** 2  # of `_scale_odds`, at the mean
    contrast_gain = (_MIN_STD / (std + 1e-6)).minimum(headroom) / slope
    return SiteCorrection(
        water / (water.norm() + 0.01),
        cast,
        exposure_gain,
        contrast_gain.clamp(1, _MAX_CONTRAST_GAIN),
    )


def apply_correction(frames: Tensor, outputs: Tensor, correction: SiteCorrection) -> Tensor:
    """Return the training targets for raw `frames`, from a model's `outputs` for them."""
    luma, chroma = _split_luma(outputs)
    lit, texture = _compute_lit_weight(frames), _compute_texture(outputs).square()

    # Each pixel loses the cast only as far as neutral.
    direction = F.normalize(correction.cast, dim=1)
    is_surface = texture / (texture + _OPEN_WATER_TEXTURE**2)
    cast = correction.cast.norm() * (luma + _LUMA_OFFSET) * is_surface
    chroma = chroma - direction * cast.minimum((chroma * direction).sum(1, keepdim=True).relu())

    # Chroma opposite to the water's hue is overcorrection, unless the raw pixel has it too.
    opposite, raw_opposite = (
        (-values * correction.water_hue).sum(1, keepdim=True).relu()
        for values in (chroma, _split_luma(frames)[1])
    )
    overshoot = (opposite - 2 * raw_opposite - _OVERSHOOT_TOLERANCE).relu()
    chroma = chroma * (1 - _OVERSHOOT_REDUCTION * overshoot / (chroma.norm(dim=1)[:, None] + 1e-6))

    # A curve in log odds keeps black and white fixed, so it clips nothing. Open water has
    # no detail to reveal, and its gradient would become banding.
    pivot = _average_pixels(luma, lit)
    contrast_gain = 1 + (correction.contrast_gain - 1) * is_surface
    log_odds = contrast_gain * (luma.logit(1e-3) - pivot.logit(1e-3))
    log_odds = log_odds + _scale_odds(pivot, correction.exposure_gain).logit(1e-3)
    new_luma = log_odds.sigmoid()
    chroma = chroma * (new_luma / (luma + 1e-6)).clamp(max=1)  # darkening must not add saturation
    return outputs.lerp((new_luma + chroma).clamp(0, 1), lit.clamp(max=1))
