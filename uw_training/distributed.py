"""Communication between the processes that `torchrun` starts. Without it there is one process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class DistributedContext:
    """This process's PyTorch device name and rank, and the number of processes."""

    device: str = "cpu"
    rank: int = 0
    world_size: int = 1

    def all_reduce_sum(self, tensors: Sequence[Tensor]) -> None:
        """Replace each of `tensors`, in place, by its sum over the processes."""
        if self.world_size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            parts = flat.split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))

    def reduce_any(self, is_set: bool) -> bool:
        """Return whether `is_set` is true in any process."""
        if self.world_size == 1:
            return is_set
        count = torch.tensor([float(is_set)], device=self.device)
        self.all_reduce_sum([count])
        return bool(count)

    def broadcast_from_rank_zero[Value](self, value: Value) -> Value:
        """Return the picklable `value` of rank 0 in every process."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]


@contextmanager
def join_process_group(device: str) -> Iterator[DistributedContext]:
    """Join `torchrun`'s process group, if any. In a group, a CUDA `device` is the local rank's."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    if is_cuda := device.startswith("cuda"):
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if is_cuda else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
