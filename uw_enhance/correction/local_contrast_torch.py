"""Local contrast, shadow recovery and highlight protection, as gains for each cell of the grid.

Each cell's output is `mean_gain · m + contrast_gain · (y - m)`, where y is the corrected pixel and
m its local mean. `fold_local_gains` turns that into a plain grid, so the kernel does no extra work.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from uw_enhance.correction.apply_torch import apply_grid, apply_matrix, compute_thumbnail, resize
from uw_enhance.correction.parameters import GRID_SIZE

# Local contrast never raises the total gain of a cell, and so its noise gain, above this.
MAX_TOTAL_GAIN = 2.8
_PEAK_MARGIN, _MIN_HIGHLIGHT_GAIN = 0.35, 0.6
_PROTECTED_LEVEL = 0.96  # below 1, for highlights that the thumbnail averages out
# Cells are brightened toward `_SHADOW_LEVEL`, unless they are as dark as the sensor's black.
_SHADOW_LEVEL, _BLACK_LEVEL, _MAX_SHADOW_GAIN = 0.25, 0.03, 1.8


def _blur(cells: Tensor) -> Tensor:
    """Apply a 3×3 binomial filter with a replicated border."""
    return F.avg_pool2d(F.avg_pool2d(F.pad(cells, (1, 1, 1, 1), mode="replicate"), 2, 1), 2, 1)


def _pool_peaks(thumbnail: Tensor) -> Tensor:
    """Return each cell's maximum. The windows overlap, because a cell's gain extends beyond it."""
    cell_size = thumbnail.shape[2] // GRID_SIZE
    return F.max_pool2d(thumbnail, cell_size + cell_size // 2 * 2, cell_size, cell_size // 2)


def _compute_exposure(peak: Tensor, highlight_level: float) -> Tensor:
    level = peak.clamp_min(highlight_level)
    return (highlight_level / level).clamp_min(_MIN_HIGHLIGHT_GAIN)


def protect_highlights(image: Tensor) -> Tensor:
    """Darken each channel of the unclipped N×3×H×W `image` in the regions where it saturates."""
    peak = F.max_pool2d(compute_thumbnail(image, 4 * GRID_SIZE), 3, 1, 1)
    return image * resize(_compute_exposure(peak, _PROTECTED_LEVEL), image.shape[2:])


def compute_local_gains(
    thumbnail: Tensor,
    matrix: Tensor,
    grid: Tensor,
    weight: Tensor,
    target_std: float,
    highlight_level: float,
) -> Tensor:
    """Derive the local gains for a correction.

    Args:
        thumbnail: N×3×S×S in [0, 1], where S is a multiple of `GRID_SIZE`.
        matrix: The N×3×4 color matrix.
        grid: The N×6×h×w grid.
        weight: N×1×1×1, from 0 (no change) to 1.
        target_std: The local standard deviation that the contrast gain aims for.
        highlight_level: The output level above which a cell is darkened, at most 1.

    Returns:
        An N×8 grid of `GRID_SIZE`: `grid`, attenuated where it would clip highlights, then the mean
        gain and the contrast gain.
    """
    cell_size = thumbnail.shape[2] // GRID_SIZE
    grid = resize(grid, (GRID_SIZE, GRID_SIZE))
    gain, offset = grid.chunk(2, 1)
    mixed = apply_matrix(thumbnail.contiguous(), matrix).relu()
    means = _blur(F.avg_pool2d(mixed, cell_size))
    pivot, cell_gain = (gain * means + offset).relu(), gain.mean(1, keepdim=True)
    # The deviation is about the interpolated mean, so a lamp's falloff is not counted as detail.
    detail = mixed.mean(1, keepdim=True) - resize(means.mean(1, keepdim=True), mixed.shape[2:])
    std = cell_gain * (_blur(F.avg_pool2d(detail * detail, cell_size)) + 1e-6).sqrt()

    # The gain on luma, for gray detail and for independent noise in the channels.
    luma_row = matrix[..., :3].mean(1)
    matrix_gain = luma_row.sum(1).maximum((3 * luma_row.square().sum(1)).sqrt())
    max_gain = (
        MAX_TOTAL_GAIN / (matrix_gain.view(-1, 1, 1, 1) * cell_gain).clamp_min(0.1)
    ).clamp_min(1)
    level = pivot.amax(1, keepdim=True) + 1e-3
    is_lit = (level / _BLACK_LEVEL - 1).clamp(0, 1)
    shadow_gain = (_SHADOW_LEVEL / level).sqrt().clamp(1.0, _MAX_SHADOW_GAIN).minimum(max_gain)
    mean_gain = 1 + (shadow_gain - 1) * is_lit

    # The thumbnail averages out marine snow and thin text, but also fine highlights.
    peak = gain * _pool_peaks(mixed) + offset
    peak = peak + _PEAK_MARGIN * (peak - pivot)
    headroom = ((highlight_level - mean_gain * pivot) / (peak - pivot).clamp_min(1e-3)).amin(
        1, keepdim=True
    )
    contrast_gain = (target_std / std).minimum(max_gain).minimum(headroom).clamp_min(1)
    gains = _blur(
        torch.cat(
            [
                _compute_exposure(peak.amax(1, keepdim=True), highlight_level),
                mean_gain,
                contrast_gain,
            ],
            1,
        )
    )
    gains = 1 + (gains - 1) * weight
    return torch.cat([grid * gains[:, :1], gains[:, 1:]], 1)


def fold_local_gains(thumbnail: Tensor, matrix: Tensor, grid: Tensor) -> Tensor:
    """Reduce an N×8 `grid` to N×6. Equivalent to `local_contrast.fold_local_gains`."""
    grid, mean_gain, contrast_gain = grid[:, :6], grid[:, 6:7], grid[:, 7:]
    means = F.avg_pool2d(thumbnail, thumbnail.shape[2] // GRID_SIZE).contiguous()
    pivot = _blur(apply_grid(apply_matrix(means, matrix), grid).relu())
    gain, offset = (grid * contrast_gain).chunk(2, 1)
    return torch.cat([gain, offset + (mean_gain - contrast_gain) * pivot], 1)
