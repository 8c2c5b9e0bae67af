"""Validation of device names, and the default thread count."""

import ctypes
import os
import re

from uw_enhance.errors import InputError, describe_missing_module


def has_nvidia_driver() -> bool:
    """Return whether the CUDA driver loads. This takes milliseconds; importing PyTorch, seconds."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def describe_error(error: Exception) -> str:
    """Return the type of `error` and the first line of its message."""
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"


def find_cuda_error(device: str = "cuda") -> str | None:
    """Return why PyTorch cannot run a kernel on `device`, `cuda` or `cuda:N`; None if it can."""
    if not has_nvidia_driver():
        return "no NVIDIA driver is installed"
    try:
        import torch

        if torch.version.cuda is None:
            return "PyTorch was built without CUDA"
        # PyTorch only warns about an unsupported architecture, until a kernel is launched.
        torch.ones(1, device=device).sum().item()
    except ModuleNotFoundError as error:
        return describe_missing_module(error.name or "") or describe_error(error)
    except Exception as error:  # a broken driver or build can raise any type
        return describe_error(error)
    return None


def reject_device(device: str, reason: str) -> InputError:
    """Return the error for an explicitly requested `device` that is unusable for `reason`."""
    return InputError(f"device '{device}' is not available: {reason}")


def check_device_name(device: str) -> None:
    """Raise `InputError` unless `device` is `auto`, `cpu`, `cuda` or `cuda:N`."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"unknown device '{device}': expected auto, cpu, cuda or cuda:N")


def resolve_device(device: str) -> str:
    """Return the PyTorch device for `device`, for training. Raises `InputError` if unusable."""
    check_device_name(device)
    if device == "auto":
        return "cpu" if find_cuda_error() else "cuda"
    if device != "cpu" and (reason := find_cuda_error(device)):
        raise reject_device(device, reason)
    return device


def get_default_thread_count() -> int:
    """Return the available core count, up to four. Beyond four, memory bandwidth is the limit."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(4, count or 1)
