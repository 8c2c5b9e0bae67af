"""Transmission and background-light labels, on a scale that is comparable between images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from uw_enhance.correction.apply_torch import resize

# A scene is assumed to have at least this relative contrast in clear water. Without a floor, a
# frame too hazy for the teacher to restore would be labelled as clear.
_MIN_SCENE_CONTRAST = 0.06
_MIN_HAZE_FRACTION = 0.45


def _compute_relative_contrast(image: Tensor) -> Tensor:
    """Return each channel's mean band-pass amplitude over the image's brightness, N×3×1×1."""
    detail = F.avg_pool2d(image, 2, 1)[..., 2:-2, 2:-2] - F.avg_pool2d(image, 6, 1)
    brightness = image.mean((2, 3), keepdim=True).amax(1, keepdim=True)
    return detail.abs().mean((2, 3), keepdim=True) / (brightness + 0.01)


def estimate_maps(raw: Tensor, scene: Tensor, log_depth: Tensor) -> tuple[Tensor, Tensor]:
    """Return the transmission and the background light, each N×3×h×w in [0, 1].

    In I = J·t + B·(1 - t), the contrast of I is t times that of J. That ratio gives each image's
    median t. Both contrasts are relative to brightness, so dim light does not count as haze.

    Args:
        raw: I, N×3×S×S in [0, 1].
        scene: The teacher's estimate of J, of the same shape.
        log_depth: N×1×h×w log optical depth, with zero mean.
    """
    scene_contrast = _compute_relative_contrast(scene).clamp_min(_MIN_SCENE_CONTRAST)
    median = (_compute_relative_contrast(raw) / scene_contrast).clamp(0.02, 0.92)
    # Low contrast can also be a plain seabed. Water absorbs red, so where the frame has lost no
    # red, only part of the contrast loss is attributed to haze.
    color = raw.mean((2, 3), keepdim=True)
    red_loss = 1 - color[:, :1] / (color.amax(1, keepdim=True) + 1e-3)
    haze_fraction = (_MIN_HAZE_FRACTION + red_loss).clamp(max=1)
    transmission = torch.exp(haze_fraction * median.log() * log_depth.exp())
    # B is the color of the farthest pixels nearby.
    weights = (4 * log_depth).flatten(2).softmax(2).view(log_depth.shape)
    colors = F.adaptive_avg_pool2d(raw, (log_depth.shape[2], log_depth.shape[3]))
    local = F.adaptive_avg_pool2d(torch.cat([colors * weights, weights], 1), 3)
    local = local + 0.3 * local.mean((2, 3), keepdim=True)
    return transmission, resize(local[:, :3] / local[:, 3:], log_depth.shape[2:])
