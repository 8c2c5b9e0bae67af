"""The paths of the bundled configuration and of the user's cache."""

import os
from pathlib import Path


def get_bundled_path(relative_path: str) -> Path:
    """Resolve `relative_path` in the source tree, or in the install prefix's `share/uw_enhance`."""
    for parent in Path(__file__).resolve().parents:
        for root in (parent / "share/uw_enhance", parent):
            if (root / "config/enhance.yaml").is_file():
                return root / relative_path
    raise FileNotFoundError(f"uw_enhance's {relative_path} is missing: reinstall the package")


def get_cache_directory() -> Path:
    """Return the cache directory, which may be missing or read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uw_enhance")
