"""A CenterNet-style detector (Zhou et al. 2019) on torchvision's MobileNetV3-Small."""

import contextlib
import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import mobilenet_v3_small
from torchvision.ops import Conv2dNormActivation

from benchmarks.detection_data import HEIGHT, WIDTH
from uw_enhance.frame import FloatArray

STRIDE = 8
_CHANNELS = 64
_PYRAMID = {3: 24, 8: 48, 11: 96}  # the backbone's last layer at each stride, and its channels


def load_backbone(backbone: nn.Module, path: Path) -> None:
    """Load timm's `mobilenetv3_small_100`, which has torchvision's layers under other names."""
    tensors = load_file(path)
    excitation = ["se.conv_reduce", "se.conv_expand"]
    layers = ["conv_stem", "bn1"]
    layers += [f"blocks.0.0.{name}" for name in ("conv_dw", "bn1", *excitation, "conv_pw", "bn2")]
    for block in ("1.0", "1.1", "2.0", "2.1", "2.2", "3.0", "3.1", "4.0", "4.1", "4.2"):
        names = "conv_pw", "bn1", "conv_dw", "bn2", *excitation, "conv_pwl", "bn3"
        layers += [f"blocks.{block}.{name}" for name in names]
    layers = [layer for layer in layers if f"{layer}.weight" in tensors]
    modules = [module for module in backbone.modules() if hasattr(module, "weight")]
    for module, layer in zip(modules, layers, strict=True):
        module.load_state_dict({name: tensors[f"{layer}.{name}"] for name in module.state_dict()})


class CenterDetector(nn.Module):
    """Takes B×3×H×W RGB in [0, 1], where H and W are multiples of 32."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.backbone = mobilenet_v3_small(norm_layer=nn.BatchNorm2d).features[: max(_PYRAMID) + 1]
        self.laterals = nn.ModuleList(
            Conv2dNormActivation(channels, _CHANNELS, 1, activation_layer=None)
            for channels in _PYRAMID.values()
        )
        self.merges = nn.ModuleList(Conv2dNormActivation(_CHANNELS, _CHANNELS) for _ in range(2))
        self.head = Conv2dNormActivation(_CHANNELS, _CHANNELS)
        self.output = output = nn.Conv2d(_CHANNELS, 4 + class_count, 1)
        assert output.bias is not None
        nn.init.normal_(output.weight, std=0.01)
        nn.init.zeros_(output.bias[:4])
        nn.init.constant_(output.bias[4:], -4.6)  # a prior of 1%

    def _extract_features(self, image: Tensor) -> Tensor:
        features: Tensor = (image - 0.45) / 0.225
        levels: list[Tensor] = []
        for index, layer in enumerate(self.backbone):
            features = layer(features)
            if index in _PYRAMID:
                levels.append(self.laterals[len(levels)](features))
        features = levels.pop()
        for merge in self.merges:
            features = merge(levels.pop() + functional.interpolate(features, scale_factor=2))
        head_features: Tensor = self.head(features)
        return head_features

    def predict_maps(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's box (center x, center y, width, height in pixels) and class logits."""
        # Autocast's cache cannot be captured. The last layer is float32, to avoid tied scores.
        autocast = functools.partial(torch.autocast, "cuda", torch.bfloat16, cache_enabled=False)
        with autocast() if image.is_cuda else contextlib.nullcontext():
            features = self._extract_features(image)
        output = self.output(features.float())
        rows, columns = (torch.arange(size, device=image.device) for size in output.shape[2:])
        centers = torch.stack([output[:, 0] + columns, output[:, 1] + rows[:, None]], 1) + 0.5
        sizes = 4 * output[:, 2:4].clamp(max=4).exp()
        return STRIDE * torch.cat([centers, sizes], 1), output[:, 4:]

    def forward(self, image: Tensor) -> Tensor:
        """Return YOLO's layout, B×(4 + classes)×cells. Only local maxima have a nonzero score."""
        boxes, logits = self.predict_maps(image)
        is_peak = logits == functional.max_pool2d(logits, 3, 1, 1)
        return torch.cat([boxes, logits.sigmoid() * is_peak], 1).flatten(2)


def export_detector(
    state: Mapping[str, FloatArray], class_names: Sequence[str], path: Path
) -> None:
    """Write the detector with the tensors `state` as ONNX, with YOLO's `names` metadata."""
    detector = CenterDetector(len(class_names)).eval()
    detector.load_state_dict({name: torch.from_numpy(values) for name, values in state.items()})
    example = torch.zeros(1, 3, HEIGHT, WIDTH)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            detector, (example,), input_names=["images"], output_names=["output0"], verbose=False
        )
    assert program is not None
    program.model.metadata_props["names"] = repr(dict(enumerate(class_names)))
    program.save(path, external_data=False)
