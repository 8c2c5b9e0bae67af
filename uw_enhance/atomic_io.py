"""Atomic writes: an output path exists only when its content is complete."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uw_enhance.errors import InputError

PARTIAL_PREFIX = ".uw-partial-"


def check_output(output: Path, source: Path | None, overwrite: bool) -> None:
    """Raise `InputError` if `output` overlaps `source`, or exists and `overwrite` is false."""
    if source is not None and source.exists():
        if source.resolve().is_relative_to(output.resolve()) or (
            output.exists() and output.samefile(source)
        ):
            raise InputError(f"{output} is the input or contains it: choose another output")
        if output.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{output} is inside the input: choose an output outside it")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists: choose another name, or pass --overwrite")


@contextmanager
def atomic_output(output: Path, *, merge: bool = False) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, then sync it and rename it to `output`.

    The temporary path has the basename of `output`, in a hidden staging directory, because writers
    derive formats and member names from it. With `merge`, an existing directory keeps the files
    that are not overwritten.
    """
    output = Path(os.path.abspath(output))
    merge = merge and output.is_dir()
    parent_directory = output if merge else output.parent  # `output` may be a mount point
    parent_directory.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=parent_directory))
    try:
        partial = staging / output.name
        yield partial
        files = [path for path in (partial, *partial.rglob("*")) if path.is_file()]
        for path in files:
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if merge:
            for path in files:
                target = output / path.relative_to(partial)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
            return
        if partial.is_dir() and output.exists():
            output.rename(staging / f"{output.name}.replaced")
        partial.replace(output)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
