"""Capture of a function as a CUDA graph, which replaces hundreds of kernel launches with one."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

_CAPTURE_LOCK = threading.Lock()  # PyTorch allows one capture at a time in a process


class CudaGraph:
    """Replays `function`, which must neither create host tensors nor synchronize with the host.

    It runs on its own stream of the device of `example`, so it overlaps the upload of the frame.
    Threads may share it.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], example: Tensor) -> None:
        self._input, self._lock = example, threading.Lock()
        self._stream, self._graph = torch.cuda.Stream(example.device), torch.cuda.CUDAGraph()
        with _CAPTURE_LOCK, torch.cuda.device(example.device):
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                for _ in range(3):  # lazy initialization must not be captured
                    function(example)
            # `thread_local`, because another model may be processing frames on another thread.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._output = function(example)

    def __call__(self, host_input: Tensor) -> Tensor:
        """Return the function's result for `host_input`, as a new host tensor."""
        with self._lock, torch.cuda.stream(self._stream):
            self._input.copy_(host_input)
            self._graph.replay()
            return self._output.cpu()
