"""A training batch. Its shapes depend only on the recipe, so that a GPU can capture a step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


def _select_rows(values: Tensor, mask: Tensor, count: int) -> Tensor:
    """Return `values[mask]`, which has `count` rows, without synchronizing with the device."""
    return values.index_select(0, mask.int().argsort(descending=True, stable=True)[:count])


class Batch(NamedTuple):
    """N inputs and their ground truth. Images and maps are float32 in [0, 1]."""

    raw: Tensor  # N×3×S×S
    reference: Tensor  # N×3×S×S
    weight: Tensor  # N; each image's weight in the loss terms on the image
    has_maps: Tensor  # N booleans, of which M are true
    transmission: Tensor  # M×3×S×S
    background_light: Tensor  # M×3×S×S
    gate: Tensor  # N; 1 for a real underwater image, 0 for one to leave unchanged, else NaN
    is_occluded: Tensor  # N booleans, of which K are true
    occluded: Tensor  # K×3×S×S; `raw` under an occlusion
    occlusion_mask: Tensor  # K×1×S×S; the opacity of the occlusion
    thumbnail: Tensor  # if `raw` contains patches, those of the N whole frames; else empty
    context_only: Tensor  # N booleans if only the context encoder trains on `raw`; else empty

    @staticmethod
    def from_images(
        raw: Tensor, reference: Tensor, weight: float, *maps: Tensor, gate: float = math.nan
    ) -> "Batch":
        """Build a batch with one `weight`. `maps` is empty, or t and B for every image."""
        weights, has_maps = torch.full((len(raw),), weight), torch.full((len(raw),), bool(maps))
        transmission, light = maps or (raw[:0], raw[:0])
        occlusions = torch.zeros_like(has_maps), raw[:0], raw[:0, :1]
        gates = torch.full_like(weights, gate, dtype=torch.float32)
        empty = raw[:0], has_maps[:0]
        return Batch(
            raw, reference, weights, has_maps, transmission, light, gates, *occlusions, *empty
        )

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        """Concatenate `batches`, which have the same S."""
        return Batch(*(torch.cat(tensors) for tensors in zip(*batches, strict=True)))

    def select_mapped(self, values: Tensor) -> Tensor:
        """Return the M rows of `values` that have maps."""
        return _select_rows(values, self.has_maps, len(self.transmission))

    def select_unmapped(self, values: Tensor) -> Tensor:
        """Return the N - M rows of `values` that have no maps."""
        return _select_rows(values, ~self.has_maps, len(self.raw) - len(self.transmission))

    def select_occluded(self, values: Tensor) -> Tensor:
        """Return the K rows of `values` that have an occluded copy."""
        return _select_rows(values, self.is_occluded, len(self.occluded))

    def to(self, device: torch.device | str) -> "Batch":
        """Return the batch on `device`."""
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))
