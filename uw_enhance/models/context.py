"""A summary of the whole frame, which makes a network's output independent of the frame's size."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uw_enhance.correction.apply_torch import apply_matrix
from uw_enhance.models.color_matrix import ColorMatrix, compute_gate
from uw_enhance.models.mobilenet import WIDTHS, MobileNet, normalize_colors
from uw_enhance.models.robust_statistics import RobustStatistics, compute_range_weight
from uw_enhance.physics import (
    QUANTILES,
    STRETCH_TAIL,
    compute_contrast_stretch,
    compute_quantiles,
)

CONTEXT_WIDTH = 9  # a low quantile, the median and a high quantile of each channel
_HIDDEN_WIDTH = 96
# `lite` limits subjects in water with more red too, which also takes color from a seabed.
_RED_FREE_RATIO = 0.3


class MatrixPredictor(nn.Module):
    """Predicts the 12 values of a residual color matrix, and the gate's logit."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = MobileNet(6)
        self.dropout = nn.Dropout(0.3)
        self.summary = nn.Sequential(
            nn.Linear(sum(WIDTHS) + 6 * len(QUANTILES), _HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.ReLU(),
        )
        self.head = nn.Linear(_HIDDEN_WIDTH, 13)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, quantiles: Tensor) -> Tensor:
        """Return N×13 values for the normalized N×6×S×S `images` and their N×6×K `quantiles`."""
        pooled = torch.cat([level.mean((2, 3)) for level in self.backbone(images)], 1)
        head: Tensor = self.head(
            self.summary(torch.cat([quantiles.flatten(1), self.dropout(pooled)], 1))
        )
        return head


class ContextEncoder(nn.Module):
    """Makes the decisions that need the whole frame, from its `size`×`size` thumbnail.

    It averages `ensemble_size` predictors. In training, they take the images of a batch in turn, so
    that each learns from its own images and loss, and their errors differ.
    """

    def __init__(self, size: int, ensemble_size: int) -> None:
        super().__init__()
        self.statistics = RobustStatistics(size, center_weight=0)
        self.predictors = nn.ModuleList(MatrixPredictor() for _ in range(ensemble_size))
        self.color_matrix = ColorMatrix(_RED_FREE_RATIO)

    def _predict_head(self, images: Tensor, quantiles: Tensor) -> Tensor:
        if not self.predictors.training:
            heads = [predictor(images, quantiles) for predictor in self.predictors]
            return torch.stack(heads).mean(0)
        head = images.new_empty(len(images), 13)
        for index, predictor in enumerate(self.predictors[: len(images)]):
            rows = slice(index, None, len(self.predictors))
            head[rows] = predictor(images[rows], quantiles[rows])
        return head

    def forward(self, thumbnail: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the N×3×4 matrix, the N×`CONTEXT_WIDTH`×1×1 context and the N×1×1×1 gate."""
        with torch.autocast(thumbnail.device.type, enabled=False):
            filled, mean, levels, *_ = self.statistics(thumbnail)
            # UIEB's references are closer to a stretch between the extremes than to `lite`'s.
            gain, offset = (item[..., 0] for item in compute_contrast_stretch(filled, STRETCH_TAIL))
            stretch = self.color_matrix.build_stretch(gain, offset)
            stretched = apply_matrix(filled.contiguous(), stretch).clamp(-0.3, 1.3)
            images = normalize_colors(torch.cat([stretched, filled], 1))
            quantiles = compute_quantiles(filled[..., 1::3, 1::3])
            quantiles = normalize_colors(torch.cat([quantiles * gain + offset, quantiles], 1))
            head, operations = self._predict_head(images, quantiles), self.color_matrix
            matrix = operations.limit_black(operations.add_residual(stretch, head), mean)
            if not self.training:
                half = F.avg_pool2d(thumbnail, 2).contiguous()
                matrix = operations.keep_subjects_neutral(
                    matrix, mean, thumbnail, half, apply_matrix(half, matrix)
                )
            gate = compute_range_weight(levels) * compute_gate(head)
            context = quantiles[:, 3:, 1::3].flatten(1) / 2
            return matrix, context[..., None, None], gate[..., None]
