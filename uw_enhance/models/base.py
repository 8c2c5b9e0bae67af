"""The tensor interface of every network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uw_enhance import physics
from uw_enhance.correction.apply_torch import apply_matrix, compute_thumbnail
from uw_enhance.correction.local_contrast_torch import protect_highlights
from uw_enhance.models.context import CONTEXT_WIDTH, ContextEncoder
from uw_enhance.models.settings import MetaUESettings, MturSettings, Settings


class Prediction(NamedTuple):
    """A network's output for an N×3×H×W image in [0, 1].

    Attributes:
        image: N×3×H×W, not clipped.
        transmission: N×3×h×w in [0, 1], covering the image.
        background_light: N×3×h×w in [0, 1], covering the image.
        matrix: N×3×4, if the network predicts a correction.
        grid: N×6×h×w, if the network predicts a correction.
        learned_grid: `grid` before local contrast and highlight protection.
        gate: N×1×1×1 in [0, 1], the fraction of its correction that the network applies.
    """

    image: Tensor
    transmission: Tensor
    background_light: Tensor
    matrix: Tensor | None = None
    grid: Tensor | None = None
    learned_grid: Tensor | None = None
    gate: Tensor | None = None


class Network(nn.Module):
    """Maps an image of any size to a `Prediction`."""

    settings: Settings
    peak_bytes_per_pixel: int  # an upper bound for native inference in float32

    def set_precision(self, dtype: torch.dtype) -> None:
        """Convert the layers that process the full frame to `dtype`, in place."""
        self.to(dtype)

    def predict_guided(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs that `settings.output_names` lists, for an N×3×S×S `thumbnail`."""
        image, transmission, background_light = self(thumbnail)[:3]
        return transmission, background_light, image.clamp(0, 1)


class PixelNetwork(Network):
    """An image-to-image network. This class adds the padding, the stretch and the context."""

    settings: MetaUESettings | MturSettings
    side_multiple: int

    def __init__(self, settings: MetaUESettings | MturSettings) -> None:
        super().__init__()
        self.settings = settings
        self.context = (
            ContextEncoder(settings.size, settings.ensemble_size) if settings.context else None
        )
        self.input_width = 3 + 3 * settings.stretch + CONTEXT_WIDTH * settings.context

    def set_precision(self, dtype: torch.dtype) -> None:
        for layer in self.children():
            if layer is not self.context:  # its statistics underflow in 16 bits
                layer.to(dtype)

    def predict_pixels(self, image: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the image, the transmission and the background light; None for an absent head.

        `image` has `input_width` channels, and sides that are multiples of `side_multiple`. With
        `settings.stretch`, the first output is a residual to add to the stretched image.
        """
        raise NotImplementedError

    def _build_inputs(self, image: Tensor, thumbnail: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Return the image, any stretched image and any context, and the gate of the stretch."""
        if self.context:
            stretch, context, gate = self.context(thumbnail)
            with torch.autocast(image.device.type, enabled=False):
                stretched = apply_matrix(image.contiguous(), stretch)
            return [image, stretched, context.expand(-1, -1, *image.shape[2:])], gate
        if self.settings.stretch:
            gain, offset = physics.compute_contrast_stretch(thumbnail, self.settings.stretch_tail)
            return [image, image * gain + offset], physics.compute_content_weight(thumbnail)
        return [image], None

    def predict_context_only(self, image: Tensor) -> Prediction:
        """Return the prediction of the context encoder's matrix alone. Its maps are empty."""
        inputs, gate = self._build_inputs(image, compute_thumbnail(image, self.settings.size))
        assert gate is not None
        return Prediction(image.lerp(inputs[1], gate), image[..., :0], image[..., :0], gate=gate)

    def forward(self, image: Tensor, thumbnail: Tensor | None = None) -> Prediction:
        """Enhance `image`. If it is a patch, `thumbnail` is that of its whole frame."""
        height, width = image.shape[2:]
        if thumbnail is None:
            thumbnail = compute_thumbnail(image, self.settings.size)
        inputs, gate = self._build_inputs(image, thumbnail)
        dtype = [*self.parameters()][-1].dtype
        padding = (0, -width % self.side_multiple, 0, -height % self.side_multiple)
        padded = torch.cat([layer.to(dtype) for layer in inputs], 1)
        if any(padding):
            padded = F.pad(padded, padding, mode="replicate")
        enhanced, transmission, light = (
            None if output is None else output[..., :height, :width].float()
            for output in self.predict_pixels(padded.contiguous(memory_format=torch.channels_last))
        )
        assert enhanced is not None
        if gate is not None:
            enhanced = inputs[1] + enhanced
            if self.context and not self.training:  # the loss must still see the highlights
                enhanced = protect_highlights(enhanced)
            enhanced = image.lerp(enhanced, gate)
        if light is None:
            light = physics.estimate_background_light(thumbnail).expand_as(thumbnail)
        if transmission is None:
            transmission = physics.estimate_dark_channel_transmission(thumbnail, light)
        return Prediction(enhanced, transmission.expand(-1, 3, -1, -1), light, gate=gate)
