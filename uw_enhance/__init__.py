"""Real-time underwater image enhancement for robots."""

import importlib
from typing import TYPE_CHECKING

from uw_enhance.errors import InputError

if TYPE_CHECKING:
    from uw_enhance.enhancer import Enhancer
    from uw_enhance.stream import Result, Stream

__all__ = ["Enhancer", "InputError", "Result", "Stream"]


def __getattr__(name: str) -> object:
    # Imported lazily, so that `uw-enhance --help` does not load NumPy and OpenCV.
    if name in __all__:
        module = "enhancer" if name == "Enhancer" else "stream"
        return getattr(importlib.import_module(f"uw_enhance.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
