"""Capture of a training update as a CUDA graph, which replaces thousands of kernel launches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from uw_training.data.batch import Batch

_EAGER_CALLS = 3  # lazy initialization, such as the optimizer's state, must not be captured
Update = Callable[[Sequence[Batch]], dict[str, Tensor]]


class StepGraph:
    """Runs `update` on `device`, eagerly at first and then as a graph.

    `update` must neither create host tensors nor synchronize with the host. Every call must pass
    batches of the same shapes, and overwrites the tensors that the previous call returned.
    """

    def __init__(self, update: Update, device: str) -> None:
        self._update, self._device, self._call_count = update, device, 0
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self._inputs: list[Batch] = []
        self._terms: dict[str, Tensor] = {}

    def __call__(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        if not self._inputs:
            self._inputs = [
                Batch(*(torch.empty_like(tensor, device=self._device) for tensor in batch))
                for batch in batches
            ]
        for target, source in zip(self._inputs, batches, strict=True):
            torch._foreach_copy_(list(target), list(source), non_blocking=True)
        self._call_count += 1
        with torch.cuda.device(self._device):
            if self._call_count <= _EAGER_CALLS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    terms = self._update(self._inputs)
                torch.cuda.current_stream().wait_stream(self._stream)
                return terms
            if self._call_count == _EAGER_CALLS + 1:
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._terms = self._update(self._inputs)
            self._graph.replay()
        return self._terms
