"""The ONNX graph for a weights file: bundled, cached, or exported on demand."""

import contextlib
import hashlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from uw_enhance import cache
from uw_enhance.errors import InputError, describe_missing_module
from uw_enhance.models.metadata import BUNDLED_MODELS, WeightsMetadata, read_metadata
from uw_enhance.paths import get_cache_directory

# A cached graph is invalid when a file that matches one of these globs changes.
GRAPH_SOURCES = (
    "models/*.py",
    "physics.py",
    "correction/*_torch.py",
    "runtime/onnx_rewrites.py",
    "runtime/wrappers.py",
)


def _run_export(weights: WeightsMetadata) -> bytes:
    """Export in a child process, so that this one neither loads PyTorch nor shares its GIL."""
    for module in ("torch", "onnxscript"):
        if importlib.util.find_spec(module) is None:
            raise InputError(f"cannot export {weights.path}: {describe_missing_module(module)}")
    read_end, write_end = os.pipe()  # the child exits when this process closes `write_end`
    with open(read_end, "rb") as child_input, open(write_end, "wb"):
        process = subprocess.run(
            [sys.executable, "-P", "-m", "uw_enhance.runtime.onnx_export", weights.path],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            stdin=child_input,
            capture_output=True,
            check=False,
        )
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(last_line or "the export process was killed")
    return process.stdout


def load_graph(weights: WeightsMetadata) -> bytes:
    """Return the serialized graph for `weights.settings`.

    Only settings that differ from those of the bundled models need an export, and PyTorch for it.
    A corrupt cache entry is rebuilt, and an unwritable cache is bypassed.
    """
    for name in BUNDLED_MODELS:
        if (bundled := read_metadata(name)).settings == weights.settings:
            return bundled.path.with_suffix(".onnx").read_bytes()
    key = hashlib.sha256(repr(weights.settings).encode())
    for pattern in GRAPH_SOURCES:
        for source in sorted(Path(__file__).parents[1].glob(pattern)):
            key.update(source.read_bytes())
    path = get_cache_directory() / f"{key.hexdigest()[:16]}.onnx"
    if (graph := cache.read_verified(path)) is None:
        graph = _run_export(weights)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(graph)
            cache.write_checksum(path, graph)
    return graph
