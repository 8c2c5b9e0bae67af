"""The color matrix that a network predicts over a stretch, and the limits that it must obey."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uw_enhance.correction.parameters import RED_FREE_RATIO

MAX_BLACK_LEVEL = 0.015  # the largest output for a black pixel
# The tints that a correction can give a gray subject: red, yellow (in blue water) and blue (in
# green water). Each column of `_TINT_REMOVAL` lowers one of them by 1, at constant luma.
_TINT_AXES = (1, -1, 0), (0, 1, -1), (0, -1, 1)
_TINT_REMOVAL = (-0.7, -0.11, 0.11), (0.3, -0.11, 0.11), (0.3, 0.89, -0.89)
_MAX_TINT_GAIN = 2.5  # for a subject in red-free water
_MIN_SUBJECT_REDNESS = 0.03  # a subject has at least this much more red than the mean color
# A distant subject covers only part of a thumbnail pixel. Its difference from the mean color is
# therefore scaled, by at most `_MAX_SUBJECT_SCALE`, until it has the redness of a near subject.
_NEAR_SUBJECT_REDNESS, _MAX_SUBJECT_SCALE = 0.28, 4
_RED_SUBJECT_TINT = 0.1  # a subject with this much more red than green is not gray


class ColorMatrix(nn.Module):
    """Operations on N×3×4 affine matrices. It has constants, and no parameters.

    In each method, `mean` is the frame's N×3×1 mean color. Water counts as red-free where its
    ratio of red to green is below `red_free_ratio`.
    """

    identity: Tensor
    offset_column: Tensor
    tint_axes: Tensor
    tint_removal: Tensor

    def __init__(self, red_free_ratio: float = RED_FREE_RATIO) -> None:
        super().__init__()
        self.red_free_ratio = red_free_ratio
        self.register_buffer("identity", torch.eye(3, 4), persistent=False)
        self.register_buffer("offset_column", torch.eye(4)[3], persistent=False)
        for name, rows in (("tint_axes", _TINT_AXES), ("tint_removal", _TINT_REMOVAL)):
            self.register_buffer(name, torch.tensor(rows, dtype=torch.float32), persistent=False)

    def build_stretch(self, gain: Tensor, offset: Tensor) -> Tensor:
        """Return the matrix that applies an N×3×1 `gain` and `offset` to each channel."""
        return self.identity * gain + self.offset_column * offset

    def add_residual(self, stretch: Tensor, head: Tensor) -> Tensor:
        """Return `stretch`, followed by the residual about mid-gray in 12 columns of `head`."""
        residual = head[:, :9].view(-1, 3, 3) @ (stretch - 0.5 * self.offset_column)
        return stretch + residual + head[:, 9:12, None] * self.offset_column

    def apply_gate(self, matrix: Tensor, gate: Tensor) -> Tensor:
        """Interpolate from the identity to `matrix`, by the N×1×1 `gate`."""
        return self.identity + (matrix - self.identity) * gate

    def limit_black(self, matrix: Tensor, mean: Tensor) -> Tensor:
        """Replace an offset that would lift black by a gain with the same effect on `mean`."""
        lift = (matrix[..., 3:] - MAX_BLACK_LEVEL).relu()
        return matrix + torch.cat([lift * _compute_dual_vector(mean), -lift], 2)

    def keep_subjects_neutral(
        self, matrix: Tensor, mean: Tensor, thumbnail: Tensor, half: Tensor, output: Tensor
    ) -> Tensor:
        """Return `matrix`, changed so that it takes no subject in red-free water past neutral.

        A near subject has lost little color, so the correction that suits the water would turn it
        brown or purple. `half` is the N×3×S×S `thumbnail` at half its size, and `output` is the
        corrected `half`. Only the response to red changes: the outputs for black and `mean` stay.
        """
        red_axis = self.identity[:1, :3] - mean[:, :1] * _compute_dual_vector(mean)
        step = self._fit_tint_step(matrix, mean, red_axis, half.flatten(2), output.flatten(2))
        step = step.minimum(self._compute_max_step(matrix, red_axis, thumbnail.flatten(2)))
        red_ratio = mean[:, :1] / (mean[:, 1:2] + 0.01)
        is_red_free = ((self.red_free_ratio - red_ratio) * 5).clamp(0, 1)
        return matrix + F.pad(self.tint_removal @ (step * is_red_free) * red_axis, (0, 1))

    def _fit_tint_step(
        self, matrix: Tensor, mean: Tensor, red_axis: Tensor, colors: Tensor, outputs: Tensor
    ) -> Tensor:
        """Return the N×3×1 excess of each tint in `outputs`, per unit of redness in `colors`."""
        redness = red_axis @ colors
        scale = _NEAR_SUBJECT_REDNESS / redness.amax(2, keepdim=True).clamp(
            _NEAR_SUBJECT_REDNESS / _MAX_SUBJECT_SCALE, _NEAR_SUBJECT_REDNESS
        )
        is_subject = (redness * (2 / _MIN_SUBJECT_REDNESS) - 1.5).clamp(0, 1)
        extension = (colors - mean) * (is_subject * (scale - 1))
        colors, outputs = colors + extension, outputs + matrix[..., :3] @ extension
        evidence = (self.tint_axes @ colors).relu()
        excess = (self.tint_axes @ outputs - _MAX_TINT_GAIN * evidence).relu()
        redness = (red_axis @ colors - _MIN_SUBJECT_REDNESS).relu()
        weights = excess * redness
        return (weights * excess).sum(2, keepdim=True) / (
            weights @ (redness.mT + _MIN_SUBJECT_REDNESS) + 0.002
        )

    def _compute_max_step(self, matrix: Tensor, red_axis: Tensor, colors: Tensor) -> Tensor:
        """Return the largest N×3×1 step that leaves the reddest of `colors` its own tints.

        It is large if that color could be a gray subject's.
        """
        red_tints = self.tint_axes[:1] @ colors
        reddest = colors.gather(2, red_tints.argmax(2, keepdim=True).expand(-1, 3, -1))
        tints = self.tint_axes @ reddest
        gain = self.tint_axes @ (matrix[..., :3] @ reddest + matrix[..., 3:]).clamp(0, 1) - tints
        is_red = (tints[:, :1] * (2 / _RED_SUBJECT_TINT) - 1).clamp(0, 1)
        return (gain.relu() + 0.01) / ((red_axis @ reddest).relu() * is_red + 1e-4)


def compute_gate(head: Tensor) -> Tensor:
    """Return the N×1×1 gate in the last column of `head`. It is off for an image taken in air."""
    return (head[:, 12:, None] * 4 + 3).sigmoid()


def _compute_dual_vector(mean: Tensor) -> Tensor:
    """Return the N×1×3 row whose product with the N×3×1 `mean` is 1."""
    return mean.mT / (mean.mT @ mean + 1e-3)
