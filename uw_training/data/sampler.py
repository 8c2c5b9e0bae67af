"""Batch sampling. A batch depends only on the state of the generator that samples it."""

import math
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from uw_enhance.correction.apply_torch import compute_thumbnail
from uw_enhance.frame import ImageArray
from uw_training.data import augmentation, datasets, domain_randomization
from uw_training.data.batch import Batch
from uw_training.data.datasets import Split
from uw_training.data.synthesis import apply_water, sample_tasks, sample_water
from uw_training.recipe import (
    GraySubjectSource,
    InAirSource,
    OpenWaterSource,
    PairSource,
    Recipe,
    Source,
    SyntheticSource,
)

_VALIDATION_BATCH_SIZE, _MAX_VALIDATION_SCENES = 8, 64
_CLOSE_UP_CROP = 0.2, 1.0


def _sample_items[Item](items: Sequence[Item], count: int, rng: Generator) -> list[Item]:
    return [items[index] for index in rng.integers(len(items), size=count)]


def _sample_indices(count: int, probability: float, rng: Generator) -> list[int]:
    """Return each index below `count` independently with `probability`."""
    return np.flatnonzero(rng.random(count) < probability).tolist()


class Sampler:
    """Loads the datasets of `sources` from the directory `root` into memory, and samples batches.

    `recipe` sets the thumbnail size, the crops and the validation split.
    """

    def __init__(self, recipe: Recipe, root: Path, sources: Sequence[Source]) -> None:
        self.recipe, self._size = recipe, recipe.model.size
        self._pairs: dict[str, dict[Split, list[datasets.Pair]]] = {}
        self._rgbd: dict[str, dict[Split, list[datasets.RgbdScene]]] = {}
        max_side, fraction = recipe.data.max_side, recipe.data.validation
        # Labelled sources come first, so that a dataset that two sources share keeps its maps.
        for source in sorted(sources, key=lambda source: not getattr(source, "labelled", False)):
            path = source.path if isinstance(source, PairSource) else getattr(source, "scenes", "")
            if path and path not in self._pairs:
                is_labelled = getattr(source, "labelled", False)
                read_pairs = datasets.read_labelled_pairs if is_labelled else datasets.read_pairs
                pairs = read_pairs(root / path, max_side)
                self._pairs[path] = datasets.split_dataset(pairs, fraction)
            path = source.path if isinstance(source, SyntheticSource | InAirSource) else None
            if path and path not in self._rgbd:
                scenes = datasets.read_rgbd(root / path, max_side)
                filled = (item._replace(depth=datasets.fill_holes(item.depth)) for item in scenes)
                self._rgbd[path] = datasets.split_dataset(filled, fraction)

    def sample_batch(
        self, source: Source, count: int, rng: Generator, split: Split = "train"
    ) -> Batch:
        """Return `count` augmented images of `source`. `split` applies only to RGB-D sources."""
        match source:
            case PairSource():
                return self._sample_pairs(source, count, rng)
            case SyntheticSource():
                return self.sample_synthetic(source, count, rng, split)
            case InAirSource():
                scenes = _sample_items(self._rgbd[source.path][split], count, rng)
                crop = _CLOSE_UP_CROP if source.close_ups else None
                (images,) = self._crop_items([(scene.rgb,) for scene in scenes], rng, crop=crop)
                images = augmentation.jitter_in_air_image(images, rng)
            case GraySubjectSource():
                raw, reference = domain_randomization.sample_gray_subjects(count, self._size, rng)
                return Batch.from_images(raw, reference, source.weight)
            case OpenWaterSource(kind="dark_ramp"):
                images = domain_randomization.sample_dark_ramps(count, self._size, rng)
            case _:
                images = domain_randomization.sample_open_water(count, self._size, rng)
        return Batch.from_images(images, images, source.weight, gate=0)

    def _crop_items(
        self,
        items: Sequence[Sequence[ImageArray]],
        rng: Generator,
        size: int | None = None,
        crop: tuple[float, float] | None = None,
    ) -> list[Tensor]:
        """Crop the aligned layers of N `items`, and return one N×C×S×S tensor per layer."""
        size, interval = size or self._size, crop or self.recipe.data.crop
        crops = [augmentation.sample_crop(layers, size, interval, rng) for layers in items]
        return [augmentation.to_tensor(layer) for layer in zip(*crops, strict=True)]

    def _sample_pairs(self, source: PairSource, count: int, rng: Generator) -> Batch:
        pairs = _sample_items(self._pairs[source.path]["train"], count, rng)
        size, map_count = source.size or self._size, 2 * source.labelled
        raw, reference, *maps = layers = self._crop_items(
            [(pair.raw, pair.reference, *pair.maps[:map_count]) for pair in pairs], rng, size
        )
        # A disabled blend or degradation consumes no random numbers.
        for index in _sample_indices(count, source.blends, rng) if source.blends else []:
            blend_index, weight = rng.integers(count), rng.uniform(0, 0.5)
            for images in layers:
                images[index] = images[index].lerp(images[blend_index], weight)
        if source.colour_jitter:
            raw = augmentation.jitter_color(raw, source.colour_jitter, rng)
        for index in _sample_indices(count, source.hardships, rng) if source.hardships else []:
            augmentation.degrade_pair(raw[index], reference[index], rng)
        for index in _sample_indices(count, source.overlays, rng):
            color, opacity = augmentation.sample_overlay(size, rng)
            raw[index].lerp_(color, opacity)
            reference[index].lerp_(color, opacity)
        for index in _sample_indices(count, source.darkening, rng) if source.darkening else []:
            illumination = augmentation.darken_pair(raw[index], reference[index], rng)
            for background_light in maps[1:]:
                background_light[index] *= illumination
        for index in _sample_indices(count, source.flips, rng) if source.flips else []:
            for images in (raw, reference, *maps):
                images[index] = images[index].flip(1)
        gate = 1 if source.labelled else math.nan
        batch = Batch.from_images(raw, reference, source.weight, *maps, gate=gate)
        if source.size:
            batch = batch._replace(thumbnail=compute_thumbnail(raw, self._size))
            for index in _sample_indices(count, 0.5, rng) if source.zoom > 1 else []:
                layers = [images[index] for images in (raw, reference, *maps)]
                augmentation.magnify_patch(layers, source.zoom, rng)
        if occluded_count := round(source.occlusions * count):
            samples = [
                augmentation.sample_occlusion(self._size, rng) for _ in range(occluded_count)
            ]
            colors, opacities = map(torch.stack, zip(*samples, strict=True))
            batch.is_occluded[:occluded_count] = True
            mask = opacities[:, None]
            return batch._replace(
                occluded=raw[:occluded_count].lerp(colors, mask), occlusion_mask=mask
            )
        return batch

    def _sample_scenes(
        self, source: SyntheticSource, count: int, rng: Generator, split: Split
    ) -> tuple[Tensor, Tensor]:
        """Return `count` clean images of `source`, and their ranges in meters."""
        far_m, pairs = self.recipe.data.far_m, source.scenes and self._pairs[source.scenes][split]
        if source.path is None:
            assert pairs
            references = [(pair.reference,) for pair in _sample_items(pairs, count, rng)]
            range_m = domain_randomization.sample_range(count, self._size, far_m, rng)
            return self._crop_items(references, rng)[0], range_m
        items = _sample_items(self._rgbd[source.path][split], count, rng)
        scene, range_m = self._crop_items([(item.rgb, item.depth) for item in items], rng)
        for index, item in enumerate(items):
            if item.is_relative:
                range_m[index] *= rng.uniform(*far_m)
            if pairs and rng.random() < 0.5:
                (pair,) = _sample_items(pairs, 1, rng)
                scene[index] = self._crop_items([(pair.reference,)], rng)[0][0]
        return scene, range_m

    def sample_synthetic(
        self,
        source: SyntheticSource,
        count: int,
        rng: Generator,
        split: Split = "train",
        task: int | None = None,
    ) -> Batch:
        """Return `count` synthetic images of `source`, with ground-truth maps.

        `task` is an index into the result of `sample_tasks`. If given, all images use its water.
        """
        scene, range_m = self._sample_scenes(source, count, rng, split)
        if task is not None or source.water == "tasks":
            tasks = sample_tasks(self.recipe.seed, source.types)
            task_indices = range(len(tasks.attenuation)) if task is None else [task]
            water = tasks.select_rows(_sample_items(task_indices, count, rng))
        else:
            water = sample_water(_sample_items(source.types, count, rng), rng)
        if source.water == "varied":
            # Vertical flips make the network infer range from haze, not from the row index.
            for index in _sample_indices(count, 0.5, rng):
                scene[index], range_m[index] = scene[index].flip(1), range_m[index].flip(1)
            range_m = domain_randomization.extend_far_range(range_m, rng)
            water = domain_randomization.randomize_water(water, self._size, rng)
            sample = domain_randomization.simulate_camera(apply_water(scene, range_m, water), rng)
        else:
            sample = apply_water(scene, range_m, water)
        return Batch.from_images(sample.image, scene, source.weight, *sample[2:])

    def build_validation_batches(self, source: Source) -> list[Batch]:
        """Return the validation batches of `source`, if any. Every call returns the same data."""
        rng, batch_size = np.random.default_rng(0), _VALIDATION_BATCH_SIZE
        if isinstance(source, PairSource):
            pairs = [(pair.raw, pair.reference) for pair in self._pairs[source.path]["validation"]]
            chunks = (
                self._crop_items(chunk, rng, source.size, crop=(1, 1))
                for chunk in batched(pairs, batch_size)
            )
            return [Batch.from_images(raw, reference, source.weight) for raw, reference in chunks]
        if isinstance(source, SyntheticSource | InAirSource) and source.path:
            count = min(len(self._rgbd[source.path]["validation"]), _MAX_VALIDATION_SCENES)
            starts = range(0, count, batch_size)
            return [self.sample_batch(source, batch_size, rng, "validation") for _ in starts]
        return []
