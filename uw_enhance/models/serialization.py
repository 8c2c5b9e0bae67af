"""Building, loading and saving networks."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from uw_enhance.atomic_io import atomic_output
from uw_enhance.errors import InputError
from uw_enhance.models.base import Network
from uw_enhance.models.lite import Lite, RobustLite
from uw_enhance.models.metadata import FORMAT_VERSION, WeightsMetadata, read_tensors
from uw_enhance.models.metaue import MetaUE
from uw_enhance.models.mtur import Mtur
from uw_enhance.models.settings import LiteSettings, MetaUESettings, MturSettings, Settings


def build_network(settings: Settings) -> Network:
    """Return a randomly initialized network for `settings`."""
    match settings:
        case LiteSettings():
            return RobustLite(settings) if settings.robust else Lite(settings)
        case MetaUESettings():
            return MetaUE(settings)
        case MturSettings():
            return Mtur(settings)


def load_network(weights: WeightsMetadata) -> Network:
    """Return the network of `weights` in evaluation mode, in float32, on the CPU."""
    tensors = {name: torch.tensor(values) for name, values in read_tensors(weights).items()}
    try:
        network = build_network(weights.settings)
        network.load_state_dict(tensors)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{weights.path}: the tensors do not match {weights.settings}") from error
    return network.eval()


def serialize_tensors(tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> bytes:
    """Return a safetensors file whose bytes depend only on `tensors` and `metadata`.

    The library writes `metadata` in a random order, so the header is rewritten with sorted keys.
    """
    content = save(tensors, metadata)
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)  # aligns the tensor data
    return len(header).to_bytes(8, "little") + header + content[end:]


def save_network(network: Network, path: Path, training: list[dict[str, Any]]) -> None:
    """Write `network` and its `training` history to `path`. Kernels are stored as float16."""
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "architecture": network.settings.architecture,
        "settings": json.dumps(asdict(network.settings)),
        "training": json.dumps(training, sort_keys=True),
    }
    with atomic_output(path) as partial:
        partial.write_bytes(serialize_tensors(tensors, metadata))
