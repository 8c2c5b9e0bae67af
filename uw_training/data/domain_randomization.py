"""Effects of real recordings that MetaUE's synthesis omits: varied water, open water, a camera.

Images are N×3×H×W tensors in [0, 1].
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from uw_enhance.correction.apply_torch import resize
from uw_training.data.synthesis import SyntheticSample, Water, sample_uniform

_OPEN_WATER_RANGE_M = 60.0


def _sample_smooth_noise(rng: Generator, count: int, size: int, cell_count: int) -> Tensor:
    """Return Gaussian noise on a `cell_count`² lattice, interpolated to `count`×1×`size`×`size`."""
    lattice = rng.standard_normal((count, 1, cell_count, cell_count), dtype=np.float32)
    return resize(torch.from_numpy(lattice), (size, size))


def randomize_water(water: Water, size: int, rng: Generator) -> Water:
    """Perturb `water` for `size`×`size` images: mostly shallow, sunlit, with uneven scattering."""
    count = len(water.attenuation)
    turbidity = sample_uniform(rng, -0.6, 0.4, count) + sample_uniform(rng, -0.25, 0.25, count, 3)
    shading = (_sample_smooth_noise(rng, count, size, 2) * sample_uniform(rng, 0, 0.5, count)).exp()
    water = water._replace(
        attenuation=water.attenuation * turbidity.exp(),
        depth_m=8 * sample_uniform(rng, 0, 1, count) ** 2,
        surface_weight=sample_uniform(rng, 0, 1.6, count).clamp(0.05, 1) ** 0.5,
    )
    scattering = sample_uniform(rng, 0.25, 1.0, count) * sample_uniform(rng, 0.8, 1.2, count, 3)
    return water._replace(scattering=scattering * shading)


def sample_range(count: int, size: int, far_m: tuple[float, float], rng: Generator) -> Tensor:
    """Return `count`×1×`size`×`size` ranges in meters: an uneven slope, with nearer objects.

    The largest range of each is sampled from the interval `far_m`.
    """
    slope = torch.linspace(0, -1, size)[:, None] * sample_uniform(rng, 0, 1.6, count)
    objects = (8 * _sample_smooth_noise(rng, count, size, 5) - 5).clamp(0, 1)
    log_range = slope + 0.25 * _sample_smooth_noise(rng, count, size, 3) - 0.6 * objects
    relative_range = (log_range - log_range.amax((2, 3), keepdim=True)).exp()
    return relative_range * sample_uniform(rng, *far_m, count)


def extend_far_range(range_m: Tensor, rng: Generator) -> Tensor:
    """Extend the farthest part of N×1×H×W `range_m` into open water, in about half the scenes."""
    relative_range = range_m / range_m.amax((2, 3), keepdim=True)
    excess = (relative_range - sample_uniform(rng, 0.55, 1.4, len(range_m))).clamp_min(0)
    return range_m + _OPEN_WATER_RANGE_M * excess


def add_noise(images: Tensor, rng: Generator) -> Tensor:
    """Return `images` with sensor noise and marine snow, at their amplitudes in a thumbnail."""
    count, _, height, width = images.shape
    noise = torch.from_numpy(rng.random(images.shape, dtype=np.float32)) - 0.5
    images = images + noise * (0.15 * sample_uniform(rng, 0, 1, count)) ** 2
    for image in images:
        snow_count = max(0, int(rng.integers(-60, 40)))
        rows, columns = rng.integers(height, size=snow_count), rng.integers(width, size=snow_count)
        image[:, rows, columns] += torch.from_numpy(rng.random(snow_count, np.float32) ** 3) / 3
    return images.clamp_(0, 1)


def simulate_camera(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Apply auto-exposure, partial white balance and gamma to I and B, and add noise to I."""
    count = len(sample.image)
    color = sample.image.mean((2, 3), keepdim=True).clamp_min(1e-3)
    balance = color ** -sample_uniform(rng, -0.3, 0.5, count).clamp_min(0)
    gain = balance * sample_uniform(rng, 0.2, 0.7, count) / (color * balance).amax(1, keepdim=True)
    gamma = sample_uniform(rng, 0.8, 1.2, count)
    image, light = (
        (signal * gain).clamp_(1e-6, 1).log_().mul_(gamma).exp_()
        for signal in (sample.image, sample.background_light)
    )
    return sample._replace(image=add_noise(image, rng), background_light=light)


def sample_open_water(count: int, size: int, rng: Generator) -> Tensor:
    """Return `count`×3×`size`×`size` frames without content: a color, a gradient and noise."""
    color = sample_uniform(rng, 0, 1, count, 3) * sample_uniform(rng, 0.02, 1, count)
    color[:, 0] *= sample_uniform(rng, 0, 1, count)[:, 0]
    coarse, fine = (_sample_smooth_noise(rng, count, size, cell_count) for cell_count in (2, 3))
    shading = ((coarse + 0.3 * fine) * sample_uniform(rng, 0.02, 0.3, count)).exp()
    # Some frames are unlit water, in which a little stray light fades to black.
    falloff = (coarse - coarse.amin((2, 3), keepdim=True)) + 0.3 * sample_uniform(rng, 0, 1, count)
    glow = falloff / falloff.amax((2, 3), keepdim=True) * sample_uniform(rng, 0.04, 0.25, count)
    is_dark = sample_uniform(rng, 0, 1, count) < 0.4
    dark = glow * sample_uniform(rng, 0.4, 1, count, 3)
    return add_noise(torch.where(is_dark, dark, color * shading), rng)


def sample_dark_ramps(count: int, size: int, rng: Generator) -> Tensor:
    """Return `count`×3×`size`×`size` frames whose dim light falls linearly to black at one side."""
    angle, x = sample_uniform(rng, 0, 2 * np.pi, count), torch.linspace(0, 1, size)
    ramp = x * angle.cos() ** 3 + x[:, None] * angle.sin() ** 3  # mostly along an axis
    ramp = ramp - ramp.amin((2, 3), keepdim=True)
    color = sample_uniform(rng, 0.04, 0.3, count) * sample_uniform(rng, 0.7, 1, count, 3)
    return add_noise(ramp * color + sample_uniform(rng, 0, 0.03, count), rng)


def sample_gray_subjects(count: int, size: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Return `count` frames of a gray subject in open water, and their references.

    Each is `count`×3×`size`×`size` in [0, 1]. Such a subject is the reddest part of its frame, so a
    per-channel stretch would turn it red.
    """
    low, high = torch.tensor([[0, 0.3, 0.25], [0.15, 0.7, 0.8]])[..., None, None]
    water = low + (high - low) * sample_uniform(rng, 0, 1, count, 3)
    water = water * (0.1 * _sample_smooth_noise(rng, count, size, 3)).exp()
    mask = (
        (_sample_smooth_noise(rng, count, size, 5) - sample_uniform(rng, 0.6, 1.2, count)) * 12
    ).clamp(0, 1)
    shading = 0.25 * _sample_smooth_noise(rng, count, size, 6) + 0.1 * _sample_smooth_noise(
        rng, count, size, 24
    )
    subject = (sample_uniform(rng, 0.2, 0.7, count) * shading.exp()).clamp(max=0.95)
    exponents = torch.tensor([1.6, 1, 1])[:, None, None]
    transmission = sample_uniform(rng, 0.3, 1.2, count).clamp(max=1) ** exponents
    raw = water.lerp(subject * transmission + water * (1 - transmission), mask)
    clear_water = water.lerp(water.mean(1, keepdim=True), 0.3)
    return add_noise(raw, rng), clear_water.lerp(subject, mask * transmission[:, 1:2].sqrt())
