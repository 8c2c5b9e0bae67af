"""MTUR-Net: dilated residual blocks, guided by a predicted medium transmission map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uw_enhance.models.base import PixelNetwork
from uw_enhance.models.settings import MturSettings

DILATIONS = (1, 1, 2, 2, 4, 8, 4, 2, 2, 1, 1)
# After the context's matrix, little remains to correct. At full scale, the noise of the optimizer's
# steps would exceed it, and training would remove that noise by deactivating the tail's ReLUs.
_RESIDUAL_SCALE = 0.1
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _build_convolution(inputs: int, outputs: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)


def _add_group_norm(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    width = layer.out_channels
    return nn.Sequential(layer, nn.GroupNorm(max(1, width // 16), width), nn.SELU(inplace=True))


class TransmissionBranch(nn.Module):
    """Maps the shared half-size features to a full-size map: one downsampling, two upsamplings."""

    def __init__(self, width: int, channels: int, has_skip: bool) -> None:
        super().__init__()
        self.has_skip = has_skip
        self.down = _add_group_norm(nn.Conv2d(width, 2 * width, 4, 2, 1))
        self.up = _add_group_norm(nn.ConvTranspose2d(2 * width, width, 4, 2, 1))
        self.last = nn.Sequential(
            _add_group_norm(nn.ConvTranspose2d(width, width // 2, 4, 2, 1)),
            _build_convolution(width // 2, channels),
            nn.Sigmoid(),
        )

    def forward(self, shared: Tensor) -> tuple[Tensor, Tensor]:
        """Return the half-size features for the lateral connections, and the map."""
        features = self.up(self.down(shared))
        features = features + shared if self.has_skip else features
        return features, self.last(features)


class Mtur(PixelNetwork):
    settings: MturSettings
    input_mean: Tensor
    input_std: Tensor
    side_multiple = 4

    def __init__(self, settings: MturSettings) -> None:
        super().__init__(settings)
        width, is_published = settings.width, settings.published_layers
        bytes_per_channel = 28 if settings.blocks == "chain" else 56
        self.peak_bytes_per_pixel = 100 + 12 * self.input_width + bytes_per_channel * width
        self.head = nn.Sequential(
            nn.Conv2d(self.input_width, width // 2, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width // 2, width, 1),
            nn.ReLU(inplace=True),
        )
        self.transmission = (
            TransmissionBranch(width, settings.map_channels, has_skip=not is_published)
            if settings.maps
            else None
        )
        lateral_count = len(DILATIONS) - 1 if settings.maps and settings.laterals else 0
        self.laterals = nn.ModuleList(
            _build_convolution(width, width) for _ in range(lateral_count)
        )
        # Blocks of equal dilation share their weights.
        self.blocks = nn.ModuleDict(
            {
                str(dilation): nn.Sequential(
                    _build_convolution(width, width, dilation),
                    nn.ReLU(inplace=True),
                    _build_convolution(width, width, dilation),
                )
                for dilation in sorted(set(DILATIONS))
            }
        )
        merged_width = width * (len(DILATIONS) if settings.blocks == "concatenate" else 1)
        up = nn.ConvTranspose2d(merged_width, width, 4, 2, 1)
        self.up = _add_group_norm(up) if is_published else nn.Sequential(up, nn.ReLU(inplace=True))
        self.lateral_activation = nn.ReLU(inplace=True) if is_published else nn.Identity()
        # The context channels are already centered on zero.
        padding = (0, self.input_width - 3 - 3 * settings.stretch)
        for name, values, fill in (("mean", _IMAGENET_MEAN, 0), ("std", _IMAGENET_STD, 1)):
            channels = F.pad(torch.tensor(values * (1 + settings.stretch)), padding, value=fill)
            self.register_buffer(f"input_{name}", channels[:, None, None], persistent=False)
        fused_width = width + (settings.maps and settings.concatenate)
        self.tail = nn.Sequential()
        for outputs in (2 * width, width) if settings.deep_tail else ():
            self.tail.extend([_build_convolution(fused_width, outputs), nn.ReLU(inplace=True)])
            fused_width = outputs
        self.last = _build_convolution(fused_width, 3)
        if settings.stretch:
            for parameter in self.last.parameters():
                nn.init.zeros_(parameter)
        # Without normalization, eleven unscaled residual additions saturate the tail's ReLUs.
        for layer in (*self.laterals, *self.blocks.modules()):
            if isinstance(layer, nn.Conv2d):
                layer.weight.data.mul_(0.3)

    def predict_pixels(self, image: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        if self.settings.published_layers:
            image = (image - self.input_mean.to(image)) / self.input_std.to(image)
        features = self.head(image)
        haze_features, transmission = (
            self.transmission(features) if self.transmission else (None, None)
        )
        outputs = []
        for index, dilation in enumerate(DILATIONS):
            if index and self.laterals:
                features = features + self.lateral_activation(
                    self.laterals[index - 1](haze_features)
                )
            features = features + self.blocks[str(dilation)](features)
            if self.settings.blocks != "chain":
                outputs.append(features)
        if outputs:
            is_sum = self.settings.blocks == "add"
            features = torch.stack(outputs).sum(0) if is_sum else torch.cat(outputs, 1)
        features = self.up(features)
        if transmission is not None:
            guide = transmission.detach().mean(1, keepdim=True).to(features.dtype)
            features = features * (1 + guide)  # equation 3: F = O + O·T
            if self.settings.concatenate:
                features = torch.cat([features, guide], 1)
        output = self.last(self.tail(features))
        return output * _RESIDUAL_SCALE if self.context else output, transmission, None
