"""The batches of each training step. They depend only on the recipe, the step and the rank."""

import os
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from uw_enhance.errors import InputError
from uw_training.data.batch import Batch
from uw_training.data.sampler import Sampler
from uw_training.data.synthesis import TASKS_PER_TYPE
from uw_training.distributed import DistributedContext
from uw_training.recipe import MetaStage, Stage, SyntheticSource

_MAX_WORKERS = 12


class StepBatches(Dataset[list[Batch]]):
    """Maps a zero-based step of `stage` to this process's share of its batches.

    A supervised step has one batch per image size and value of `context_only`. A meta-learning
    step has a support batch and then a query batch for each task.
    """

    def __init__(self, stage: Stage, sampler: Sampler, context: DistributedContext) -> None:
        self._stage, self._sampler, self._context = stage, sampler, context
        total = sum(source.count for source in stage.sources)
        if total < context.world_size and not isinstance(stage, MetaStage):
            raise InputError(
                f"cannot divide a batch of {total} among {context.world_size} processes"
            )

    def _create_generator(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self._sampler.recipe.seed, *keys])

    def _sample_tasks(self, stage: MetaStage, step: int) -> Iterator[Batch]:
        (source,) = stage.sources
        assert isinstance(source, SyntheticSource)
        count, available = stage.tasks_per_step, len(source.types) * TASKS_PER_TYPE
        tasks = self._create_generator(step).choice(available, count, count > available).tolist()
        for index in range(self._context.rank, count, self._context.world_size):
            rng = self._create_generator(step, index + 1)
            for _ in ("support", "query"):
                yield self._sampler.sample_synthetic(source, source.count, rng, task=tasks[index])

    def __getitem__(self, step: int) -> list[Batch]:
        if isinstance(self._stage, MetaStage):
            return list(self._sample_tasks(self._stage, step))
        rank, world_size = self._context.rank, self._context.world_size
        rng, total = self._create_generator(step, rank), 0
        groups: dict[tuple[int, bool], list[Batch]] = {}
        for source in self._stage.sources:
            indices = range(total, total + source.count)
            total += source.count
            if local_count := sum(index % world_size == rank for index in indices):
                batch = self._sampler.sample_batch(source, local_count, rng)
                if source.context_only:
                    batch = batch._replace(context_only=torch.ones_like(batch.has_maps))
                groups.setdefault((batch.raw.shape[2], source.context_only), []).append(batch)
        return [Batch.concatenate(batches) for batches in groups.values()]


def get_worker_count(device: str) -> int:
    """Return the number of sampling processes for training on `device`.

    On the CPU there are none, because the network uses every core.
    """
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return 0 if device == "cpu" else min(_MAX_WORKERS, max(1, cores - 1))


def _initialize_worker(_: int) -> None:
    os.setpgid(0, 0)  # a signal to the trainer's process group must let it complete its step
    cv2.setNumThreads(0)


def load_batches(batches: StepBatches, steps: range, worker_count: int) -> Iterator[list[Batch]]:
    """Yield the batches of `steps` in order. They are the same for every `worker_count`."""
    return iter(
        DataLoader(
            batches,
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            worker_init_fn=_initialize_worker,
            # Forked workers share the datasets' memory. Spawned ones would each get a copy.
            multiprocessing_context="fork" if worker_count else None,
        )
    )
