"""A teacher without learned parameters, so that its labels carry only the terms of their images."""

from torch import Tensor
from torch.nn import functional as F

from uw_enhance.correction.apply_torch import compute_thumbnail, resize
from uw_enhance.physics import STRETCH_TAIL, compute_contrast_stretch
from uw_training.labelling.maps import estimate_maps

_THUMBNAIL_SIZE, _MAP_SIZE = 64, 16
_FLATTENING = 0.15  # the fraction of uneven illumination that is removed
_MID_GRAY, _BALANCE = 0.47, 0.3  # each channel's mean moves by this fraction toward mid-gray
_STRENGTH = 0.9  # the fraction of the change that is applied, which leaves room for highlights


def _compute_mean(image: Tensor) -> Tensor:
    return image.mean((2, 3), keepdim=True)


def _stretch_channels(image: Tensor) -> Tensor:
    gain, offset = compute_contrast_stretch(image, STRETCH_TAIL)
    return image * gain + offset


def _blur(image: Tensor, radius: int) -> Tensor:
    return F.avg_pool2d(image, 2 * radius + 1, 1, radius, count_include_pad=False)


def estimate_scene(raw: Tensor) -> Tensor:
    """Return the enhanced N×3×S×S `raw`, in [0, 1].

    The weak channels are compensated from green (Ancuti et al. 2018), the illumination is partly
    flattened, each channel is stretched, and a gamma per channel moves its mean toward mid-gray.
    """
    mean = _compute_mean(raw)
    scene = _stretch_channels(raw + (mean[:, 1:2] - mean).relu() * (1 - raw) * raw[:, 1:2])
    illumination = _blur(scene.mean(1, keepdim=True), raw.shape[2] // 5)
    scene = _stretch_channels(scene - _FLATTENING * illumination).clamp(1e-4, 1)
    mean = _compute_mean(scene).clamp(0.05, 0.95)
    scene = scene ** ((mean + _BALANCE * (_MID_GRAY - mean)).log() / mean.log())
    return raw.lerp(scene, _STRENGTH)


def estimate_log_depth(scene: Tensor) -> Tensor:
    """Return N×1×16×16 log optical depth with zero mean. Far pixels lack detail, and lack red."""
    luma = scene.mean(1, keepdim=True)
    detail = F.adaptive_avg_pool2d((luma - _blur(luma, 1)).abs(), _MAP_SIZE)
    color = resize(_blur(scene, 2), (_MAP_SIZE, _MAP_SIZE))
    log_depth = color[:, 1:].amax(1, keepdim=True) - color[:, :1]
    log_depth = log_depth - 0.5 * (_blur(detail, 1) + 0.003).log()
    return log_depth - _compute_mean(log_depth)


def predict_labels(images: Tensor) -> list[Tensor]:
    """The `LabelFunction` of this teacher."""
    thumbnail = compute_thumbnail(images, _THUMBNAIL_SIZE)
    scene = estimate_scene(thumbnail)
    return [thumbnail, scene, *estimate_maps(thumbnail, scene, estimate_log_depth(scene))]
