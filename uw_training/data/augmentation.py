"""Random crops, color changes and overlays. Image tensors are in [0, 1]."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from uw_enhance.correction.apply_torch import resize
from uw_enhance.frame import ImageArray, resize_to_thumbnail
from uw_training.data.synthesis import sample_uniform

Crop = tuple[float, float] | Literal["patch"]


def to_tensor(images: Sequence[ImageArray]) -> Tensor:
    """Stack `images` as N×C×H×W float32.

    H×W×3 images in [0, 255] are scaled to [0, 1]. H×W float32 maps keep their values.
    """
    batch = torch.from_numpy(np.stack(images))
    if batch.ndim == 3:
        return batch[:, None]
    return batch.permute(0, 3, 1, 2).contiguous().float().div_(255)


def sample_crop(
    layers: Sequence[ImageArray], size: int, crop: Crop, rng: Generator
) -> list[ImageArray]:
    """Apply the same random crop and horizontal flip to each layer, and return its thumbnail.

    Args:
        layers: Aligned 2-D or three-channel arrays. Each is resized to the H×W of the first.
        size: The side of the thumbnails, in pixels. They keep the input's value range.
        crop: The range of the crop's sides as fractions of H and W, or "patch" for `size` pixels.
        rng: The random number generator.
    """
    height, width = layers[0].shape[:2]
    if crop == "patch":
        rows, columns = min(size, height), min(size, width)
    else:
        fractions = rng.uniform(*crop, 2)
        rows, columns = max(1, round(height * fractions[0])), max(1, round(width * fractions[1]))
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    is_flipped = rng.random() < 0.5
    aligned = (
        layer if layer.shape[:2] == (height, width) else cv2.resize(layer, (width, height))
        for layer in layers
    )
    crops: list[ImageArray] = [layer[top : top + rows, left : left + columns] for layer in aligned]
    if (rows, columns) != (size, size):
        crops = [resize_to_thumbnail(pixels, size) for pixels in crops]
    return [cv2.flip(pixels, 1) for pixels in crops] if is_flipped else crops


def magnify_patch(layers: Sequence[Tensor], max_zoom: float, rng: Generator) -> None:
    """Replace each aligned C×S×S layer, in place, by the same random patch of it, enlarged.

    The result resembles S×S pixels of a frame that is up to `max_zoom` times as large.
    """
    size = layers[0].shape[1]
    side = max(1, round(size / rng.uniform(1, max_zoom)))
    top, left = rng.integers(size - side + 1, size=2).tolist()
    for layer in layers:
        layer[:] = resize(layer[None, :, top : top + side, left : left + side], (size, size))[0]


def jitter_color(image: Tensor, amount: float, rng: Generator) -> Tensor:
    """Apply a random per-channel gain and offset to N×3×H×W `image`; `amount` is in [0, 1]."""
    count = len(image)
    strength = amount * sample_uniform(rng, 0, 1, count)
    gain = sample_uniform(rng, -1, 0.5, count) + sample_uniform(rng, -0.7, 0.7, count, 3)
    offset = sample_uniform(rng, -0.1, 0.4, count, 3)
    return (image * (1 + strength * gain) + strength * offset).clamp_(0, 1)


def degrade_pair(raw: Tensor, reference: Tensor, rng: Generator) -> None:
    """Apply a degradation that is rare in the datasets to one 3×H×W pair, in place."""
    match rng.integers(5):
        case 0:  # a mono camera
            raw[:], reference[:] = raw.mean(0), reference.mean(0)
        case 1 | 2:  # a red channel that is mostly zero
            raw[0] = (raw[0] - raw[0].mean() * rng.uniform(0.7, 1.3)).relu() * rng.uniform(0.3, 1)
        case _:  # denser haze
            raw.lerp_(raw.mean((1, 2), keepdim=True), rng.uniform(0.2, 0.55))


def jitter_in_air_image(image: Tensor, rng: Generator) -> Tensor:
    """Randomize the saturation, color temperature, black level and exposure of N×3×H×W `image`."""
    count, gray = len(image), image.mean(1, keepdim=True)
    image = gray + (image - gray) * sample_uniform(rng, 0.7, 1.8, count)
    warmth = sample_uniform(rng, -0.3, 0.4, count).clamp_min(0) * torch.arange(3)[:, None, None] / 2
    offset = sample_uniform(rng, -0.1, 0.08, count)
    return (image * (sample_uniform(rng, 0.8, 1.2, count) - warmth) + offset).clamp_(0, 1)


def darken_pair(raw: Tensor, reference: Tensor, rng: Generator) -> Tensor:
    """Dim one 3×S×S pair in place, and return the illumination, S×S in [0, 1].

    The reference is dimmed less, so that the network learns to recover part of the light.
    """
    x, y = (torch.linspace(0, 1, raw.shape[1]) - rng.uniform(0.1, 0.9) for _ in range(2))
    beam = torch.exp(-(x**2 + y[:, None] ** 2) * rng.uniform(0, 3.5) ** 2)
    illumination = beam * (exposure := rng.uniform(0.2, 1))
    raw *= illumination
    reference *= beam**0.8 * exposure**0.4
    return illumination


def sample_occlusion(size: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Return the color and opacity, as `sample_overlay` does, of something to be ignored."""
    if rng.random() < 0.8:
        return sample_overlay(size, rng, int(rng.choice([0, 1, 1, 1, 3])), is_mild=True)
    opacity = np.zeros((2 * size, 2 * size), np.uint8)  # bubbles, a lamp in view, or marine snow
    spot_count = int(rng.choice([1, 1, 3, 30]))
    for x, y in rng.integers(2 * size, size=(spot_count, 2)).tolist():
        axes = (rng.uniform(0.04, 0.15, 2) * size / spot_count**0.5).astype(int).tolist()
        cv2.ellipse(opacity, (x, y), axes, 0, 0, 360, (255,), -1)
    color = torch.tensor(rng.uniform(0.85, 1, (3, 1, 1))).float()
    return color, torch.from_numpy(resize_to_thumbnail(opacity, size)) / 255


def sample_overlay(
    size: int, rng: Generator, overlay_type: int | None = None, is_mild: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the color (3×1×1) and opacity (`size`×`size`) of a random overlay, in [0, 1].

    With `is_mild`, it hides about as much as the bars between 4:3 and 16:9 do, or less.
    """
    side = 2 * size
    opacity = np.zeros((side, side), np.uint8)
    color = np.full(3, max(0, rng.uniform(-0.05, 0.05)))
    match rng.integers(4) if overlay_type is None else overlay_type:
        case 0:  # on-screen text
            for _ in range(rng.integers(1, 5)):
                text = "".join(rng.choice(list("0123456789 :.DEPTHm"), rng.integers(4, 32)))
                row = rng.uniform(0.04, 0.2) + rng.choice([0, 0.78])
                origin = int(rng.uniform(-0.2, 0.7) * side), int(row * side)
                scale, stroke = rng.uniform(0.15, 0.5) * side / 192, int(rng.integers(1, 3))
                cv2.putText(opacity, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (255,), stroke)
            color[:] = rng.choice([(1, 1, 1), (1, 1, 1), (1, 1, 0), (1, 0, 0), (0, 1, 0)])
        case 1:  # black borders
            border = int(rng.uniform(*(0.06, 0.14) if is_mild else (0.02, 0.18)) * side) + 1
            bars = opacity if rng.random() < 0.3 else opacity.T
            bars[:border] = bars[-border:] = 255
        case 2:  # the unlit area around a lamp's beam
            x, y = (np.linspace(0, 1, side) - rng.uniform(0.2, 0.8) for _ in range(2))
            distance = np.hypot(x, y[:, None]) / rng.uniform(0.2, 0.55)
            opacity[:] = 255 * (1 - np.exp(-(distance**3)))
        case _:  # the vignette of a dome port
            opacity[:] = 255
            minimum = (0.42, 0.65) if is_mild else (0.3, 0.48)
            axes = (rng.uniform(minimum, (0.62, 0.9)) * side).astype(int).tolist()
            cv2.ellipse(opacity, (size, size), axes, 0, 0, 360, (0,), -1)
            opacity[:] = cv2.blur(opacity, (int(rng.integers(1, side // 12)),) * 2)
    thumbnail = resize_to_thumbnail(opacity, size)
    return torch.tensor(color).float()[:, None, None], torch.from_numpy(thumbnail) / 255
