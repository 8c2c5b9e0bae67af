"""`lite`: predicts the correction and both maps from a thumbnail."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uw_enhance import physics
from uw_enhance.correction.apply_torch import apply_grid, apply_matrix, compute_thumbnail, resize
from uw_enhance.correction.local_contrast_torch import compute_local_gains, fold_local_gains
from uw_enhance.models.base import Network, Prediction
from uw_enhance.models.color_matrix import MAX_BLACK_LEVEL, ColorMatrix, compute_gate
from uw_enhance.models.mobilenet import WIDTHS, MobileNet, normalize_colors
from uw_enhance.models.robust_statistics import LEVEL_COUNT, RobustStatistics, compute_range_weight
from uw_enhance.models.settings import LiteSettings

_SUMMARY_WIDTH = 96
_GRAY_CHROMA = 0.012  # below this mean deviation between the channels, the input counts as gray


class Lite(Network):
    """A MobileNet backbone with heads that refine a per-channel contrast stretch.

    This class uses quantile statistics. `RobustLite` is the network of the `robust` setting.
    """

    settings: LiteSettings

    def __init__(self, settings: LiteSettings, level_count: int = len(physics.QUANTILES)) -> None:
        super().__init__()
        self.settings = settings
        width = settings.width
        self.backbone = MobileNet(6)
        self.dropout = nn.Dropout(0.3)
        self.summary = nn.Sequential(
            nn.Linear(sum(WIDTHS) + 6 * level_count, _SUMMARY_WIDTH),
            nn.ReLU(),
            nn.Linear(_SUMMARY_WIDTH, _SUMMARY_WIDTH),
            nn.ReLU(),
        )
        self.context = nn.Linear(_SUMMARY_WIDTH, width)
        self.coarse = nn.Conv2d(WIDTHS[2], width, 1)
        self.middle = nn.Conv2d(WIDTHS[1] + 6, width, 1)
        self.mix = nn.Conv2d(width, width, 3, padding=1)
        self.narrow = nn.Conv2d(width, 16, 1)
        self.fine = nn.Conv2d(WIDTHS[0] + 6, 16, 1)
        self.maps_head = nn.Conv2d(16, 6, 1)
        self.water_head = nn.Linear(_SUMMARY_WIDTH, 6)
        self.matrix_head = nn.Linear(_SUMMARY_WIDTH, 13)
        self.grid_head = nn.Conv2d(width, 6, 1)
        for parameter in (*self.matrix_head.parameters(), *self.grid_head.parameters()):
            nn.init.zeros_(parameter)
        self.color_matrix = ColorMatrix()

    def _run_heads(self, colors: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the transmission, the background light, the matrix head and the grid head.

        `colors` is the stretched and the raw thumbnail, N×6×S×S, and `levels` their statistics,
        N×6×K.
        """
        colors = normalize_colors(colors)
        fine, middle, coarse = features = self.backbone(colors)
        colors = F.avg_pool2d(colors, 4)
        levels = levels.flatten(1)
        pooled = self.dropout(torch.cat([level.mean((2, 3)) for level in features], 1))
        summary = self.summary(torch.cat([normalize_colors(levels), pooled], 1))

        local = resize(self.coarse(coarse), middle.shape[2:])
        local = local + self.middle(torch.cat([middle, F.avg_pool2d(colors, 2)], 1))
        local = self.mix((local + self.context(summary)[..., None, None]).relu()).relu()
        detail = resize(self.narrow(local), fine.shape[2:])
        detail = detail + self.fine(torch.cat([fine, colors], 1))
        maps = self.maps_head(detail.relu()) + self.water_head(summary)[..., None, None]
        transmission, light = maps.sigmoid().chunk(2, 1)

        # Guided as in MTUR-Net's equation 3, and with zero mean, so that the matrix is valid alone.
        guide = F.avg_pool2d(transmission.detach().mean(1, keepdim=True), 2)
        grid = self.grid_head(local * (1 + guide)).float()
        grid = grid - grid.mean((2, 3), keepdim=True)
        return transmission, light, self.matrix_head(summary).float(), grid

    def predict_guided(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        gain, offset = physics.compute_contrast_stretch(thumbnail, physics.STRETCH_TAIL)
        colors = torch.cat([thumbnail * gain + offset, thumbnail], 1)
        gain, offset = gain[..., 0], offset[..., 0]
        sample = thumbnail[..., 1::3, 1::3].contiguous()
        levels = physics.compute_quantiles(sample)
        levels = torch.cat([levels * gain + offset, levels], 1)
        transmission, light, head, grid = self._run_heads(colors, levels)

        gate = physics.compute_content_weight(sample)[:, 0] * compute_gate(head)
        operations = self.color_matrix
        stretch = operations.build_stretch(gain, offset)
        matrix = operations.apply_gate(operations.add_residual(stretch, head), gate)
        contrast, brightness = (grid * gate[..., None]).chunk(2, 1)
        return transmission, light, matrix, torch.cat([1 + contrast, brightness - contrast / 2], 1)

    def forward(self, image: Tensor) -> Prediction:
        thumbnail = compute_thumbnail(image, self.settings.size)
        transmission, light, matrix, grid = self.predict_guided(thumbnail)
        enhanced = apply_grid(apply_matrix(image, matrix), grid)
        return Prediction(enhanced, transmission, light, matrix, grid, grid)


class RobustLite(Lite):
    """`Lite` with robust statistics and local contrast. Black stays black, and gray stays gray."""

    def __init__(self, settings: LiteSettings) -> None:
        super().__init__(settings, LEVEL_COUNT)
        self.statistics = RobustStatistics(settings.size, settings.center_weight)

    def _predict_correction(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of `predict_guided`, then the learned grid and the gate."""
        half = F.avg_pool2d(thumbnail, 2).contiguous()
        filled, mean, levels, stretched_levels, stretch = self.statistics(thumbnail)
        stretched = apply_matrix(filled.contiguous(), stretch).clamp(-0.3, 1.3)
        transmission, light, head, grid = self._run_heads(
            torch.cat([stretched, filled], 1), torch.cat([stretched_levels, levels], 1)
        )

        operations = self.color_matrix
        matrix = operations.limit_black(operations.add_residual(stretch, head), mean)

        # For gray input, the three output channels get the same correction.
        chroma = (levels - levels.mean(1, keepdim=True)).abs().mean((1, 2), keepdim=True)
        grayness = (2 - 2 * chroma / _GRAY_CHROMA).clamp(0, 1)
        matrix = matrix + (matrix.mean(1, keepdim=True) - matrix) * grayness
        grid = grid.unflatten(1, (2, 3))
        grid = grid + (grid.mean(2, keepdim=True) - grid) * grayness[..., None, None]

        # The gate is off for an image taken in air, and for one that contains only noise.
        gate = compute_range_weight(levels) * compute_gate(head)
        matrix = operations.apply_gate(matrix, gate)
        gate = gate[..., None]
        contrast, brightness = (grid.flatten(1, 2) * gate).chunk(2, 1)
        max_offset = MAX_BLACK_LEVEL - (1 + contrast) * matrix[..., 3:, None]
        grid = torch.cat([1 + contrast, (brightness - contrast / 2).minimum(max_offset)], 1)
        output = apply_grid(apply_matrix(half, matrix), grid)
        matrix = operations.keep_subjects_neutral(matrix, mean, thumbnail, half, output)
        targets = self.settings.local_contrast_std, self.settings.highlight_level
        full_grid = compute_local_gains(half, matrix, grid, gate, *targets)
        return transmission, light, matrix, full_grid, grid, gate

    def predict_guided(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        return self._predict_correction(thumbnail)[:4]

    def forward(self, image: Tensor) -> Prediction:
        thumbnail = compute_thumbnail(image, self.settings.size)
        transmission, light, matrix, grid, learned_grid, gate = self._predict_correction(thumbnail)
        grid = fold_local_gains(thumbnail, matrix, grid)
        enhanced = apply_grid(apply_matrix(image, matrix), grid)
        return Prediction(enhanced, transmission, light, matrix, grid, learned_grid, gate)
