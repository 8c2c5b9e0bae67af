"""The errors that a user can fix, and how commands report them."""

import sys
from collections.abc import Callable

# The top-level modules that each extra in setup.py adds.
_EXTRA_MODULES = {
    "torch": "torch onnxscript onnx onnx_ir",
    "offline": "av imagecodecs lz4 mcap rosbags ruamel tifffile tifftools tqdm zstandard",
    "report": "jinja2 pycocotools scipy skimage",
    "train": "h5py huggingface_hub pydantic tensorboard",
    "label": "transformers",
    "cluster": "dask distributed",
}


class InputError(ValueError):
    """A file, frame or option is invalid. The message gives the cause and the fix."""


class InferenceError(RuntimeError):
    """The network returned NaN or infinite values for a frame."""

    def __str__(self) -> str:
        return "the network's output is not finite"


def describe_missing_module(name: str) -> str | None:
    """Return a message that names the extra which installs module `name`; None if none does."""
    package = name.partition(".")[0]
    for extra, modules in _EXTRA_MODULES.items():
        if package in modules.split():
            return (
                f"{package} is not installed: install the '{extra}' extra, "
                f"with pip install '.[{extra}]' in the project's directory"
            )
    return None


def run_command(name: str, command: Callable[[], int]) -> int:
    """Run `command` and return its exit status.

    An error that the user can fix is printed as one line, prefixed with `name`, and returns 1.
    """
    try:
        return command()
    except (InputError, InferenceError, OSError) as error:
        message: str | None = str(error)
    except ModuleNotFoundError as error:
        if not (message := describe_missing_module(error.name or "")):
            raise
    except KeyboardInterrupt:
        return 130
    print(f"{name}: {message}", file=sys.stderr)
    return 1
