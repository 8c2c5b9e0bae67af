"""Initializing a `MobileNet` backbone from timm's ImageNet weights for MobileNetV3-Small."""

import re
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from uw_enhance.errors import InputError
from uw_enhance.models.mobilenet import STAGES


def load_backbone(backbone: torch.nn.Module, source: str) -> None:
    """Load timm's weights into `backbone`, a `MobileNet` with six input channels.

    `source` is the path of a safetensors file, or the name of a model on the Hugging Face hub.
    """
    try:
        path = source if Path(source).is_file() else hf_hub_download(source, "model.safetensors")
    except Exception as error:  # the hub's client raises its own errors and its HTTP library's
        raise InputError(f"cannot download the backbone {source}: pass a file path") from error
    tensors = load_file(path)
    timm_names = {"stem.0.0": "conv_stem", "stem.0.1": "bn1"}
    blocks = [(stage, index) for stage, rows in enumerate(STAGES) for index in range(len(rows))]
    timm_blocks = sorted({match[0] for key in tensors if (match := re.match(r"blocks.\d.\d", key))})
    for (stage, index), timm_block in zip(blocks, timm_blocks, strict=False):
        layers = {"excite.1": "se.conv_reduce", "excite.3": "se.conv_expand"}
        if stage == 0:  # the only block without an expansion layer
            convolutions = {"filter.0": "conv_dw", "project": "conv_pw"}
        else:
            convolutions = {"filter.0": "conv_pw", "filter.2": "conv_dw", "project": "conv_pwl"}
        for number, (layer, timm_layer) in enumerate(convolutions.items(), 1):
            layers |= {f"{layer}.0": timm_layer, f"{layer}.1": f"bn{number}"}
        for layer, timm_layer in layers.items():
            timm_names[f"stages.{stage}.{index}.{layer}"] = f"{timm_block}.{timm_layer}"
    try:
        state = {}
        for key in backbone.state_dict():
            layer, _, tensor_name = key.rpartition(".")
            state[key] = tensors[f"{timm_names[layer]}.{tensor_name}"]
        # The stretched input channels get the pretrained filters. The raw channels get zeros.
        stem = state["stem.0.0.weight"]
        state["stem.0.0.weight"] = torch.cat([stem, torch.zeros_like(stem)], 1)
        backbone.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{source} is not timm's mobilenetv3_small_100") from error
