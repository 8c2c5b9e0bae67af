"""The training history that weights and checkpoints store, and whether a run can resume."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from uw_enhance.errors import InputError
from uw_enhance.media.image_io import find_files
from uw_enhance.models.metadata import WeightsMetadata
from uw_training.data.datasets import DATASET_SUFFIXES
from uw_training.recipe import Recipe, StageName

History = list[dict[str, Any]]  # one entry per stage, as in `WeightsMetadata.training`


def _hash_dataset(path: Path) -> str:
    """Return a hash of the names and contents of the dataset's files, wherever it is stored."""
    digest = hashlib.sha256()
    for file in [path] if path.is_file() else find_files(path, DATASET_SUFFIXES):
        with file.open("rb") as binary:
            digest.update(bytes(file.relative_to(path)))
            digest.update(hashlib.file_digest(binary, "sha256").digest())
    return digest.hexdigest()[:16]


def build_history(
    recipe: Recipe, name: StageName, data_directory: Path, weights: WeightsMetadata | None
) -> History:
    """Return the training history of the initial `weights`, followed by the stage `name`."""
    sources = recipe.get_stage(name).sources
    values = {getattr(source, key, None) for source in sources for key in ("path", "scenes")}
    paths = sorted(filter(None, values))
    origins = [*paths, "backbone"] if recipe.backbone and not weights else paths
    entry = {
        "stage": name,
        "data": paths,
        "data_hashes": {path: _hash_dataset(data_directory / path) for path in paths},
        "terms": [recipe.terms.get(key, f"{key}: terms not recorded") for key in origins],
        "recipe": recipe.model_dump(mode="json", exclude={"terms", *get_args(StageName)} - {name}),
    }
    return [*(weights.training if weights else []), entry]


def _describe_differences(requested: object, stored: object, *keys: str) -> Iterator[str]:
    """Yield a message for each value that differs between two JSON documents, under `keys`."""
    if isinstance(requested, list) and isinstance(stored, list) and len(requested) == len(stored):
        requested, stored = dict(enumerate(requested)), dict(enumerate(stored))
    if isinstance(requested, dict) and isinstance(stored, dict):
        for key in requested | stored:
            yield from _describe_differences(requested.get(key), stored.get(key), *keys, str(key))
    elif requested != stored:
        new, old = json.dumps(requested), json.dumps(stored)
        yield f"{'.'.join(keys)} is {new} in the recipe and {old} in the checkpoint"


def check_resumable(output: Path, requested: History, stored: History) -> None:
    """Raise `InputError` unless the run in `output`, with the history `stored`, is `requested`."""
    # Parsing gives a default to each key that was added after the checkpoint was written.
    new, old = (
        {"stage": entry["stage"]} | Recipe.model_validate(entry["recipe"]).model_dump(mode="json")
        for entry in (requested[-1], stored[-1])
    )
    if difference := next(_describe_differences(new, old), None):
        raise InputError(f"cannot resume {output}: {difference}")
    # Bundled weights that an older run started from have since gained their terms.
    new_origin, old_origin = (
        [entry | {"terms": None} for entry in history[:-1]] for history in (requested, stored)
    )
    if new_origin != old_origin:
        raise InputError(f"cannot resume {output}: the run started from a different --model")
    for path, expected in stored[-1].get("data_hashes", {}).items():  # absent in older checkpoints
        if requested[-1]["data_hashes"][path] != expected:
            message = f"the files in {path} differ from those that the run started with"
            raise InputError(f"cannot resume {output}: {message}; choose another --output")
