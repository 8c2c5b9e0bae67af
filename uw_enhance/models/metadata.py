"""Reading a weights file without PyTorch."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from uw_enhance.errors import InputError
from uw_enhance.models.settings import SETTINGS, Settings

FORMAT_VERSION = 1
_BUNDLED_DIRECTORY = Path(__file__).parents[1] / "weights"
BUNDLED_MODELS = tuple(sorted(path.stem for path in _BUNDLED_DIRECTORY.glob("*.safetensors")))
MAX_BYTES = 1 << 30  # the papers' largest model is 0.3 GB


@dataclass(frozen=True)
class WeightsMetadata:
    path: Path
    hash: str  # the first 16 hex digits of the file's SHA-256
    settings: Settings
    training: list[dict[str, Any]]  # the recipe, the data and its terms for each training stage
    terms: tuple[str, ...]  # of the data of every stage, sorted: "UIEB: academic use only"

    @property
    def name(self) -> str:
        return self.path.stem


def _collect_terms(training: list[dict[str, Any]]) -> tuple[str, ...]:
    """Return the sorted union of the `terms` of the entries of `training`.

    An entry without `terms`, or an empty history, is reported as such, so that missing terms do
    not read as unrestricted use.
    """
    terms: set[str] = set()
    for entry in training or [{}]:
        data = ", ".join(entry.get("data") or ["training data"])
        values = entry.get("terms", [f"{data}: terms not recorded"])
        if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
            raise TypeError(f"terms must be a list of strings, not {values!r}")
        terms.update(values)
    return tuple(sorted(terms))


def read_metadata(model: str | Path) -> WeightsMetadata:
    """Read the metadata of `model`: the name of a bundled model, or the path of a weights file."""
    path = Path(os.path.expanduser(model))  # `Path.expanduser` raises for an unknown user
    if model in BUNDLED_MODELS:
        path = _BUNDLED_DIRECTORY / f"{model}.safetensors"
    if not path.is_file():
        raise InputError(
            f"unknown model '{model}': expected {', '.join(BUNDLED_MODELS)} or a weights file"
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large to be a weights file: the limit is 1 GiB")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        version = int(metadata["format_version"])
        if version <= FORMAT_VERSION:
            settings = SETTINGS[metadata["architecture"]](**json.loads(metadata["settings"]))
            training = json.loads(metadata["training"])
            terms = _collect_terms(training)
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a uw_enhance weights file ({error!r})") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has weights format {version}: upgrade uw_enhance to read it")
    with path.open("rb") as binary:
        digest = hashlib.file_digest(binary, "sha256").hexdigest()
    return WeightsMetadata(path.absolute(), digest[:16], settings, training, terms)


def read_tensors(weights: WeightsMetadata) -> dict[str, NDArray[Any]]:
    """Return the tensors of `weights` by name. Raises `InputError` if a value is not finite."""
    tensors = load_file(weights.path)
    if not all(np.isfinite(values).all() for values in tensors.values()):
        raise InputError(f"{weights.path} contains NaN or infinite weights: its training diverged")
    return tensors
