"""Recursive listing of a directory's files."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from uw_enhance.errors import InputError


def walk_directory(
    directory: Path, on_error: Callable[[str], None] = lambda error: None
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yield (directory, subdirectory names, file names) as `os.walk` does, without hidden names.

    Symbolic links are followed, except for those to a directory that is being listed. `on_error`
    receives a message for each unreadable directory.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    walk = os.walk(directory, onerror=lambda error: on_error(str(error)), followlinks=True)
    for root, subdirectories, files in walk:
        parent = Path(root)
        ancestors = {path.resolve() for path in (parent, *parent.absolute().parents)}
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith(".") and (parent / name).resolve() not in ancestors
        )
        yield parent, subdirectories, sorted(name for name in files if not name.startswith("."))


def list_files(directory: Path, on_error: Callable[[str], None] = lambda error: None) -> list[Path]:
    """Return the sorted paths of the files that `walk_directory` finds."""
    return sorted(
        parent / name for parent, _, names in walk_directory(directory, on_error) for name in names
    )
