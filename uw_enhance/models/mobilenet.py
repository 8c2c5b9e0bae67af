"""The first three stages of MobileNetV3-Small (Howard et al. 2019), to a stride of 16."""

from torch import Tensor, nn

from uw_enhance.models.layers import build_conv_norm

# Each block's input, expanded and output widths, kernel, stride and squeezed width.
STAGES = (
    ((16, 16, 16, 3, 2, 8),),
    ((16, 72, 24, 3, 2, 0), (24, 88, 24, 3, 1, 0)),
    (
        (24, 96, 40, 5, 2, 24),
        (40, 240, 40, 5, 1, 64),
        (40, 240, 40, 5, 1, 64),
        (40, 120, 48, 5, 1, 32),
        (48, 144, 48, 5, 1, 40),
    ),
)
WIDTHS = tuple(stage[-1][2] for stage in STAGES)


def normalize_colors(values: Tensor) -> Tensor:
    """Scale `values` in [0, 1] by ImageNet's mean and standard deviation, over all channels."""
    return (values - 0.45) / 0.225


class InvertedResidual(nn.Module):
    def __init__(
        self, inputs: int, expanded: int, outputs: int, kernel: int, stride: int, squeezed: int
    ) -> None:
        super().__init__()
        activation = nn.ReLU if kernel == 3 else nn.Hardswish
        self.filter = nn.Sequential()
        if expanded != inputs:
            self.filter.extend([build_conv_norm(inputs, expanded, 1), activation()])
        self.filter.extend(
            [build_conv_norm(expanded, expanded, kernel, stride, expanded), activation()]
        )
        self.excite = nn.Sequential()
        if squeezed:
            self.excite.extend(
                [
                    nn.AdaptiveAvgPool2d(1),
                    nn.Conv2d(expanded, squeezed, 1),
                    nn.ReLU(),
                    nn.Conv2d(squeezed, expanded, 1),
                    nn.Hardsigmoid(),
                ]
            )
        self.project = build_conv_norm(expanded, outputs, 1)
        self.residual = stride == 1 and inputs == outputs

    def forward(self, features: Tensor) -> Tensor:
        expanded = self.filter(features)
        output: Tensor = self.project(expanded * self.excite(expanded) if self.excite else expanded)
        return output + features if self.residual else output


class MobileNet(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(build_conv_norm(inputs, 16, 3, 2), nn.Hardswish())
        self.stages = nn.ModuleList(
            nn.Sequential(*(InvertedResidual(*block) for block in stage)) for stage in STAGES
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return features with `WIDTHS` channels, at strides of 4, 8 and 16."""
        features = [self.stem(image)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]
