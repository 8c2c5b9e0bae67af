"""The state needed to resume a training run, as one safetensors file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from uw_enhance.atomic_io import atomic_output
from uw_enhance.errors import InputError
from uw_enhance.models.serialization import serialize_tensors

FORMAT_VERSION = 1
_OPTIMIZER_PREFIX = "optimiser."  # the spelling is part of the file format


@dataclass
class Checkpoint:
    """The state of a run. The field names are stored keys.

    Batches and learning rates depend only on the seed and the step, so no RNG state is stored.

    Attributes:
        step: The number of completed steps.
        best_loss: The lowest validation loss so far; infinite if there is none.
        training: The training history, as in a weights file. It must match for a run to resume.
        tensors: The state of the networks and of the optimizer, on the CPU.
    """

    step: int
    best_loss: float
    training: list[dict[str, Any]]
    tensors: dict[str, Tensor]

    def capture_state(self, networks: nn.ModuleDict, optimizer: torch.optim.Optimizer) -> None:
        """Set `tensors` to the state of `networks` and `optimizer`."""
        tensors = dict(networks.state_dict())
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{_OPTIMIZER_PREFIX}{index}.{key}": value for key, value in state.items()}
        self.tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}

    def restore_state(self, networks: nn.ModuleDict, optimizer: torch.optim.Optimizer) -> None:
        """Load `tensors` into `networks` and `optimizer`."""
        networks.load_state_dict({name: self.tensors[name] for name in networks.state_dict()})
        parameters = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        for key, tensor in self.tensors.items():
            if key.startswith(_OPTIMIZER_PREFIX):
                _, index, name = key.split(".")
                parameter = parameters[int(index)]
                # The fused optimizer requires each moment to have its parameter's memory format.
                value = torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor
                optimizer.state[parameter][name] = value.to(parameter.device)

    def write(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        fields = {"step": self.step, "best_loss": self.best_loss, "training": self.training}
        metadata = {"checkpoint_version": str(FORMAT_VERSION), "run": json.dumps(fields)}
        with atomic_output(path) as partial:
            partial.write_bytes(serialize_tensors(self.tensors, metadata))

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        """Read the checkpoint at `path`. Raises `InputError` for any other file."""
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if int(metadata["checkpoint_version"]) > FORMAT_VERSION:
                    raise InputError(f"{path} is from a later release: upgrade uw_enhance")
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return Checkpoint(**json.loads(metadata["run"]), tensors=tensors)
        except (SafetensorError, KeyError) as error:
            raise InputError(f"{path} is not a uw-train checkpoint ({error!r})") from error
