"""The correction in PyTorch: the implementation that is trained and exported."""

import torch
from torch import Tensor
from torch.nn import functional as F


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize N×C×H×W `image` to `size` (rows, columns), bilinearly and with OpenCV's alignment."""
    return image if image.shape[2:] == size else F.interpolate(image, size, mode="bilinear")


def compute_thumbnail(image: Tensor, size: int) -> Tensor:
    """Resize N×C×H×W `image` to `size`×`size`. Equivalent to `frame.resize_to_thumbnail`."""
    if image.shape[2:] == (size, size):
        return image
    return F.avg_pool2d(resize(image, (2 * size, 2 * size)), 2)


def apply_matrix(image: Tensor, matrix: Tensor) -> Tensor:
    """Apply the N×3×4 affine `matrix` to N×3×H×W `image`, without clipping."""
    return torch.baddbmm(matrix[..., 3:], matrix[..., :3], image.flatten(2)).view(image.shape)


def apply_grid(image: Tensor, grid: Tensor) -> Tensor:
    """Apply the N×6×h×w `grid` of gains and offsets to N×3×H×W `image`, without clipping."""
    gain, offset = resize(grid, image.shape[2:]).chunk(2, 1)
    return torch.addcmul(offset, gain, image)
