"""Underwater images from RGB-D scenes, as in MetaUE's section IV-B. Tensors are N×C×H×W."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uw_enhance.physics import form_image

# Table I: the transmission over 1 m, exp(-c), in RGB order. The paper lists blue first.
WATER_TYPES = {
    "I": (0.805, 0.961, 0.982),
    "II": (0.80, 0.925, 0.94),
    "III": (0.75, 0.885, 0.89),
    "B": (0.70, 0.80, 0.88),
    "3": (0.71, 0.82, 0.80),
    "G": (0.69, 0.79, 0.75),
    "5": (0.67, 0.73, 0.67),
    "7": (0.62, 0.61, 0.50),
    "Y": (0.61, 0.60, 0.40),
}
TASKS_PER_TYPE = 3


class Water(NamedTuple):
    """Table II's parameters for N images. Each is N×1×1×1 unless noted."""

    attenuation: Tensor  # c per meter, N×3×1×1
    depth_m: Tensor  # D, the depth below the surface
    surface_light: Tensor  # E^S
    surface_weight: Tensor  # ω_a; the lamp's weight is 1 - ω_a
    lamp_peak: Tensor  # E^art
    lamp_position: Tensor  # x and y as fractions of the frame, N×2×1×1
    lamp_spread: Tensor  # σ as a fraction of the width
    scattering: Tensor  # κ, which may also vary by channel and by pixel

    def select_rows(self, indices: Sequence[int]) -> "Water":
        """Return the parameters of the images at `indices`, which may repeat."""
        return Water(*(field[list(indices)] for field in self))


class SyntheticSample(NamedTuple):
    """Synthetic underwater images and their ground truth. Each is N×3×H×W in [0, 1]."""

    image: Tensor  # I
    scene: Tensor  # J
    transmission: Tensor  # t
    background_light: Tensor  # B


def sample_uniform(
    rng: np.random.Generator, low: float, high: float, count: int, channels: int = 1
) -> Tensor:
    """Return `count`×`channels`×1×1 float32 samples, uniform between `low` and `high`."""
    return torch.from_numpy(rng.uniform(low, high, (count, channels, 1, 1)).astype(np.float32))


def sample_water(types: Sequence[str], rng: np.random.Generator) -> Water:
    """Sample Table II's parameters once for each of `types`, which are keys of `WATER_TYPES`."""
    count = len(types)
    return Water(
        attenuation=-torch.tensor([WATER_TYPES[name] for name in types]).log()[..., None, None],
        depth_m=sample_uniform(rng, 5, 20, count),
        surface_light=sample_uniform(rng, 0.7, 1, count),
        surface_weight=sample_uniform(rng, 0, 1, count),
        lamp_peak=sample_uniform(rng, 0.7, 1, count),
        lamp_position=sample_uniform(rng, 0, 1, count, 2),
        lamp_spread=sample_uniform(rng, 0.2, 1.1, count),
        scattering=sample_uniform(rng, 0.7, 1.1, count),
    )


def sample_tasks(seed: int, types: Sequence[str] = tuple(WATER_TYPES)) -> Water:
    """Return the meta-learning tasks for `seed`: three consecutive rows for each of `types`."""
    names = [name for name in types for _ in range(TASKS_PER_TYPE)]
    return sample_water(names, np.random.default_rng(seed))


def _compute_illumination(range_m: Tensor, water: Water) -> Tensor:
    """Return equation 2: surface light attenuated by the depth, plus a lamp's Gaussian beam."""
    height, width = range_m.shape[2:]
    x = (torch.arange(width) + 0.5) / width - water.lamp_position[:, :1]
    y = ((torch.arange(height)[:, None] + 0.5) - water.lamp_position[:, 1:] * height) / width
    beam = water.lamp_peak * torch.exp(-(x**2 + y**2) / (2 * water.lamp_spread**2))
    surface = water.surface_light * torch.exp(-water.attenuation * water.depth_m)
    lamp = beam * torch.exp(-water.attenuation * range_m)
    return water.surface_weight * surface + (1 - water.surface_weight) * lamp


def apply_water(scene: Tensor, range_m: Tensor, water: Water) -> SyntheticSample:
    """Apply the image formation model of equation 3.

    The paper's B = κE/c exceeds 1 in clear water. Here it is multiplied by the smallest of the
    three attenuation coefficients, which keeps its hue and bounds it by κE.

    Args:
        scene: The in-air images, N×3×H×W in [0, 1].
        range_m: The distance from the camera to each pixel, N×1×H×W in meters.
        water: The parameters for each image.
    """
    light = _compute_illumination(range_m, water)
    transmission = torch.exp(-water.attenuation * range_m)
    hue = water.attenuation.amin(1, keepdim=True) / water.attenuation
    background_light = (water.scattering * hue * light).clamp_(max=1)
    image = form_image(scene * light / water.surface_light, transmission, background_light)
    return SyntheticSample(image.clamp_(0, 1), scene, transmission, background_light)
