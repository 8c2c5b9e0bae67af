"""The teacher's trainable heads: one type for the enhanced image, one for relative range."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uw_enhance.correction.apply_torch import apply_grid, apply_matrix
from uw_enhance.physics import compute_contrast_stretch
from uw_training.labelling.features import STRETCH_TAIL, Features

_WIDTH, _QUANTILE_COUNT = 96, 9


def _stretch_colors(thumbnail: Tensor) -> Tensor:
    """Return the stretched and the raw `thumbnail` as six channels, centered on zero."""
    gain, offset = compute_contrast_stretch(thumbnail, STRETCH_TAIL)
    return torch.cat([thumbnail * gain + offset, thumbnail], 1) - 0.5


class ColorHead(nn.Module):
    """Predicts the enhanced N×3×64×64 thumbnail, as a matrix and a grid over a contrast stretch."""

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.semantic = nn.Sequential(nn.Dropout(0.4), nn.Linear(2 * feature_width, _WIDTH))
        self.statistics = nn.Linear(6 * _QUANTILE_COUNT, _WIDTH)
        self.summary = nn.Sequential(nn.GELU(), nn.Linear(_WIDTH, _WIDTH), nn.GELU())
        self.patches = nn.Sequential(nn.Dropout2d(0.4), nn.Conv2d(feature_width, _WIDTH, 1))
        self.colors = nn.Conv2d(6, _WIDTH, 1)
        self.matrix = nn.Linear(_WIDTH, 12)
        self.grid = nn.Conv2d(_WIDTH, 6, 3, padding=1, padding_mode="replicate")
        for parameter in (*self.matrix.parameters(), *self.grid.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Features) -> Tensor:
        colors, patches = _stretch_colors(features.thumbnail), features.patch_tokens.float() / 4
        fractions = (
            1 - torch.linspace(0, torch.pi, _QUANTILE_COUNT, device=colors.device).cos()
        ) / 2
        quantiles = (
            colors[..., ::2, ::2].flatten(2).quantile(fractions, 2).permute(1, 2, 0).flatten(1)
        )
        pooled = torch.cat([features.class_token.float() / 4, patches.mean((2, 3))], 1)
        summary = self.summary(self.semantic(pooled) + self.statistics(4 * quantiles))
        local = self.patches(F.avg_pool2d(patches, 2)) + self.colors(4 * F.avg_pool2d(colors, 8))
        grid = self.grid(F.gelu(local + summary[..., None, None])) / 4
        contrast, brightness = (grid - grid.mean((2, 3), keepdim=True)).chunk(2, 1)
        matrix = torch.eye(3, 4, device=colors.device) + self.matrix(summary).view(-1, 3, 4)
        mixed = apply_matrix(colors[:, :3].contiguous(), matrix)
        return apply_grid(mixed, torch.cat([1 + contrast, 0.5 + brightness], 1))


class RangeHead(nn.Module):
    """Predicts N×1×16×16 log optical depth with zero mean. That is log range, less a constant."""

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout2d(0.2),
            nn.Conv2d(feature_width, _WIDTH, 1),
            nn.GELU(),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(_WIDTH, 1, 1),
        )

    def forward(self, features: Features) -> Tensor:
        log_depth: Tensor = self.layers(features.patch_tokens.float() / 4)
        return log_depth - log_depth.mean((2, 3), keepdim=True)
