"""Copies between the host and a PyTorch device, through a bounded amount of pinned memory."""

import threading
import warnings
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_PINNED_RESULTS = 4

# `upload_array` only reads the tensor that wraps a read-only array.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


class Transfer:
    """Copies arrays to `device`, and tensors back to the host."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pinned_slots = threading.Semaphore(MAX_PINNED_RESULTS)

    def allocate_pinned(self, template: Tensor) -> Tensor:
        """Return a host tensor of the shape and dtype of `template`, pinned if on a GPU."""
        return torch.empty(
            template.shape, dtype=template.dtype, pin_memory=self._device.type == "cuda"
        )

    def upload_array(self, array: NDArray[Any] | Tensor) -> Tensor:
        """Start copying `array` to the device. The caller may modify `array` on return."""
        if isinstance(array, Tensor):
            return array.to(self._device)
        source = torch.from_numpy(array if min(array.strides) >= 0 else array.copy())
        return self.allocate_pinned(source).copy_(source).to(self._device, non_blocking=True)

    def download_tensor(self, tensor: Tensor) -> NDArray[Any]:
        """Return `tensor` as a new array.

        The array is in pinned memory, which saves a copy, unless the caller still references
        `MAX_PINNED_RESULTS` earlier ones. Pinned memory cannot be swapped, and is scarce.
        """
        array = self.allocate_pinned(tensor).copy_(tensor).numpy()
        if not self._pinned_slots.acquire(blocking=False):
            return np.array(array)
        weakref.finalize(array, self._pinned_slots.release)
        return array
