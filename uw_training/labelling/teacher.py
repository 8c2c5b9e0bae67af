"""Training of the teacher's heads, and its labels for a batch of images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from uw_enhance.correction.apply_torch import compute_thumbnail
from uw_enhance.errors import InputError
from uw_enhance.models.base import Network
from uw_training.data.sampler import Sampler
from uw_training.labelling.dataset import INPUT_SIZE
from uw_training.labelling.features import THUMBNAIL_SIZE, FeatureExtractor, Features
from uw_training.labelling.heads import ColorHead, RangeHead
from uw_training.labelling.maps import estimate_maps
from uw_training.losses import apply_leaky_clip
from uw_training.recipe import PairSource, Recipe, Source, SyntheticSource

_BATCH_SIZE, _COLOR_HEAD_COUNT, _EPOCH_COUNT = 32, 3, 10


def _compute_color_loss(output: Tensor, reference: Tensor) -> Tensor:
    error = apply_leaky_clip(output) - reference
    return error.abs().mean((1, 2, 3)) + 0.05 * (error.square().mean((1, 2, 3)) + 2e-4).log()


def _compute_range_loss(output: Tensor, transmission: Tensor) -> Tensor:
    optical_depth = -transmission.mean(1, keepdim=True).clamp(0.01, 0.99).log()
    log_depth = F.adaptive_avg_pool2d(optical_depth.log(), output.shape[2])
    return (output - log_depth + log_depth.mean((2, 3), keepdim=True)).abs().mean((1, 2, 3))


def _fit_head(
    head: nn.Module, dataset: Sequence[Tensor], compute_loss: Callable[[Tensor, Tensor], Tensor]
) -> nn.Module:
    """Train `head` on `dataset`: the fields of `Features`, the targets and the weights."""
    head.to(dataset[0].device)
    batches = [
        rows
        for _ in range(_EPOCH_COUNT)
        for rows in torch.randperm(len(dataset[0])).split(_BATCH_SIZE)
    ]
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, len(batches) + 1)
    for rows in tqdm(batches, "training a head", disable=None):
        *features, target, weight = (tensor[rows] for tensor in dataset)
        optimizer.zero_grad()
        (compute_loss(head(Features(*features)), target) * weight).mean().backward()
        optimizer.step()
        schedule.step()
    return head.eval()


class Teacher:
    """An ensemble of `network` and of heads on frozen features, trained on construction.

    Args:
        network: A trained model, on the device of `extractor`.
        extractor: The source of features.
        recipe: Its `fit` stage's pairs train the color heads, and its synthetic images the range
            head. It also sets the seed and the validation split, which is not trained on.
        data_directory: The root of the recipe's paths.
        sample_count: The number of augmented pairs. Half as many images are synthesized.
    """

    def __init__(
        self,
        network: Network,
        extractor: FeatureExtractor,
        recipe: Recipe,
        data_directory: Path,
        sample_count: int,
    ) -> None:
        self._network, self._extractor = network, extractor
        sources = recipe.get_stage("fit").sources
        pairs = [source for source in sources if isinstance(source, PairSource)]
        # Replaced scenes would contradict the range that the features infer from geometry.
        synthetic = [
            source.model_copy(update={"scenes": None})
            for source in sources
            if isinstance(source, SyntheticSource)
        ]
        if not pairs or not synthetic:
            raise InputError("labelling needs a recipe with pairs and synthetic sources in 'fit'")
        recipe = recipe.model_copy(update={"model": replace(recipe.model, size=INPUT_SIZE)})
        self._sampler = Sampler(recipe, data_directory, [*pairs, *synthetic])
        self._rng = np.random.default_rng(recipe.seed)
        torch.manual_seed(recipe.seed)
        dataset = self._extract_dataset(pairs, sample_count, "reference")
        width = dataset[1].shape[1]
        self._color_heads = [
            _fit_head(ColorHead(width), dataset, _compute_color_loss)
            for _ in range(_COLOR_HEAD_COUNT)
        ]
        *dataset, weights = self._extract_dataset(synthetic, sample_count // 2, "transmission")
        self._range_head = _fit_head(
            RangeHead(width), [*dataset, torch.ones_like(weights)], _compute_range_loss
        )

    def _extract_dataset(
        self, sources: Sequence[Source], count: int, target_name: str
    ) -> list[Tensor]:
        schedule = [source for source in sources for _ in range(source.count)]
        rows = []
        for index in tqdm(range(max(1, count // _BATCH_SIZE)), "extracting features", disable=None):
            batch = self._sampler.sample_batch(
                schedule[index % len(schedule)], _BATCH_SIZE, self._rng
            )
            features = self._extractor(batch.raw)
            target = compute_thumbnail(getattr(batch, target_name), THUMBNAIL_SIZE)
            rows.append(
                [
                    tensor.to(features.thumbnail.device)
                    for tensor in (*features, target, batch.weight)
                ]
            )
        return [torch.cat(column) for column in zip(*rows, strict=True)]

    @torch.no_grad()
    def predict_labels(self, images: Tensor) -> list[Tensor]:
        """The `LabelFunction` of this teacher."""
        features = self._extractor(images)
        outputs = [
            self._network(features.thumbnail).image,
            *(head(features) for head in self._color_heads),
        ]
        scene = torch.stack(outputs).mean(0).clamp(0, 1)
        maps = estimate_maps(features.thumbnail, scene, self._range_head(features))
        return [tensor.cpu() for tensor in (features.thumbnail, scene, *maps)]
