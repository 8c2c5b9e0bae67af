"""MetaUE: three residual U-Nets, for the clean image, the transmission and the background light."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uw_enhance.correction.apply_torch import resize
from uw_enhance.models.base import PixelNetwork
from uw_enhance.models.layers import build_conv_norm
from uw_enhance.models.settings import MetaUESettings


def _build_double_convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        build_conv_norm(inputs, outputs, 3, bias=True),
        nn.ReLU(inplace=True),
        build_conv_norm(outputs, outputs, 3, bias=True),
        nn.ReLU(inplace=True),
    )


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_conv_norm(inputs, outputs, 3),
            nn.ReLU(inplace=True),
            build_conv_norm(outputs, outputs, 3),
        )
        self.shortcut = nn.Identity() if inputs == outputs else build_conv_norm(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.body(features) + self.shortcut(features), inplace=True)


class UNet(nn.Module):
    def __init__(self, settings: MetaUESettings, inputs: int) -> None:
        super().__init__()
        widths = settings.widths
        self.first = _build_double_convolution(inputs, widths[0])
        self.encoder = nn.ModuleList(
            nn.Sequential(
                nn.MaxPool2d(2),
                *(ResidualBlock(wide if index else narrow, wide) for index in range(depth)),
            )
            for (narrow, wide), depth in zip(pairwise(widths), settings.depths, strict=True)
        )
        self.decoder = nn.ModuleList(
            _build_double_convolution(wide + narrow, narrow)
            for wide, narrow in pairwise(widths[::-1])
        )
        self.last = nn.Conv2d(widths[0], 3, 1)

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.first(image)]
        for level in self.encoder:
            skips.append(level(skips[-1]))
        features = skips.pop()
        for level in self.decoder:
            skip = skips.pop()
            features = level(torch.cat([skip, resize(features, skip.shape[2:])], 1))
        output: Tensor = self.last(features)
        return output


class MetaUE(PixelNetwork):
    side_multiple = 16

    def __init__(self, settings: MetaUESettings) -> None:
        super().__init__(settings)
        self.peak_bytes_per_pixel = 100 + 12 * self.input_width + 40 * settings.widths[0]
        self.scene = UNet(settings, self.input_width)
        if settings.stretch:
            for parameter in self.scene.last.parameters():
                nn.init.zeros_(parameter)
        if settings.maps:
            self.transmission = UNet(settings, self.input_width)
            self.background_light = UNet(settings, self.input_width)

    def predict_pixels(self, image: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        if not self.settings.maps:
            return self.scene(image), None, None
        # A sigmoid bounds the maps without stopping gradients, as a clamp would.
        return (
            self.scene(image),
            self.transmission(image).sigmoid(),
            self.background_light(image).sigmoid(),
        )
