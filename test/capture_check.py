"""Detects on the CPU the operators that a CUDA graph cannot capture."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class CaptureCheck(TorchDispatchMode):
    """Rejects the operators that create a host tensor or synchronize with the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        assert name not in ("lift_fresh", "_local_scalar_dense", "nonzero", "masked_select")
        if name.startswith("index") and isinstance(args[1], list | tuple):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return function(*args, **(kwargs or {}))
