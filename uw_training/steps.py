"""One update of a network: a supervised step, or an outer step of MetaUE's Algorithm 1."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from uw_enhance.models.base import Network, PixelNetwork, Prediction
from uw_training.data.batch import Batch
from uw_training.distributed import DistributedContext
from uw_training.losses import compute_consistency_loss, compute_losses
from uw_training.recipe import MetaStage, Recipe, Stage
from uw_training.step_graph import StepGraph


def _compute_schedule_factor(stage: Stage, step: int) -> float:
    schedule = stage.schedule
    warmup = min(1, (step + 1) / (schedule.warmup + 1))
    match schedule.kind:
        case "step":
            return warmup * schedule.factor ** (step // schedule.every)
        case "polynomial":
            return warmup * math.pow(1 - step / stage.steps, schedule.power)
        case "cosine":
            return warmup * (1 + math.cos(math.pi * step / stage.steps)) / 2


def get_float_state(network: Network) -> list[Tensor]:
    """Return detached views of the parameters and batch norm statistics of `network`."""
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class SupervisedStep:
    """One AdamW step on a batch that is divided among the processes.

    Args:
        network: The network to update in place, on `context.device`.
        stage: The stage to run.
        recipe: It sets the seed, the precision and the backbone's learning rate.
        context: This process's device and rank.
    """

    def __init__(
        self, network: Network, stage: Stage, recipe: Recipe, context: DistributedContext
    ) -> None:
        self._network, self._stage, self._recipe, self._context = network, stage, recipe, context
        groups: dict[float, list[Tensor]] = {}
        context_rate = stage.context_rate if isinstance(network, PixelNetwork) else 1
        scales = {"backbone": recipe.backbone_rate, "context": context_rate}
        for name, parameter in network.named_parameters():
            scale = math.prod(scales.get(part, 1) for part in name.split("."))
            groups.setdefault(scale, []).append(parameter)
        options = [
            {"params": group, "lr_scale": scale, "lr": torch.zeros((), device=context.device)}
            for scale, group in groups.items()
        ]
        is_captured = context.device != "cpu" and context.world_size == 1
        self.optimizer = torch.optim.AdamW(
            options, weight_decay=stage.weight_decay, fused=True, capturable=is_captured
        )
        self._run_update = StepGraph(self.update, context.device) if is_captured else self.update
        network.train()
        if isinstance(network, PixelNetwork) and network.context:
            # Frozen predictors give their mean, as they do at inference.
            network.context.predictors.train(context_rate > 0).requires_grad_(context_rate > 0)
        for module in network.modules():
            if stage.freeze_norm and isinstance(module, torch.nn.BatchNorm2d):
                module.eval()

    def _prepare_step(self, step: int) -> None:
        """Set the learning rates, and seed dropout from `step` so that resuming is exact."""
        seeds = np.random.SeedSequence([self._recipe.seed, step, self._context.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        rate = self._stage.learning_rate * _compute_schedule_factor(self._stage, step)
        for group in self.optimizer.param_groups:
            group["lr"].fill_(group["lr_scale"] * rate)

    def _compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        inputs = torch.cat([batch.raw, batch.occluded]).contiguous(
            memory_format=torch.channels_last
        )
        # Without instructions for it, bfloat16 is many times slower than float32.
        has_bfloat16 = inputs.is_cuda or torch.cpu._is_avx512_bf16_supported()
        is_mixed = self._recipe.mixed_precision and has_bfloat16
        with torch.autocast(inputs.device.type, torch.bfloat16, is_mixed, cache_enabled=False):
            if len(batch.context_only):
                assert isinstance(self._network, PixelNetwork)
                outputs = self._network.predict_context_only(inputs)
            else:
                thumbnails = [batch.thumbnail] if len(batch.thumbnail) else []
                outputs = self._network(inputs, *thumbnails)
        prediction, occluded = (
            Prediction._make(None if value is None else value[rows].float() for value in outputs)
            for rows in (slice(len(batch.raw)), slice(len(batch.raw), None))
        )
        terms = compute_losses(prediction, batch, self._stage.loss)
        if len(batch.occluded) and occluded.matrix is not None:
            loss = compute_consistency_loss(prediction, occluded, batch)
            terms["consistency"] = self._stage.loss.consistency * loss
        return terms

    def _average_gradients(self, image_count: int) -> None:
        """Average the gradients and statistics over the processes; this one has `image_count`."""
        fraction = image_count / sum(source.count for source in self._stage.sources)
        tensors = [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]
        for parameter in self._network.parameters():
            if parameter.grad is None:  # no image in this shard uses the parameter's head
                parameter.grad = torch.zeros_like(parameter)
            tensors.append(parameter.grad)
        self._context.all_reduce_sum([tensor.mul_(fraction) for tensor in tensors])

    def update(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        """Take one optimizer step on `batches`, and return the loss terms. A GPU captures this."""
        image_count = sum(len(batch.raw) for batch in batches)
        terms: dict[str, Tensor] = {}
        for batch in batches:
            for name, term in self._compute_losses(batch.to(self._context.device)).items():
                terms[name] = term * (len(batch.raw) / image_count) + terms.get(name, 0)
        self.optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        if self._context.world_size > 1 and not isinstance(self._stage, MetaStage):
            self._average_gradients(image_count)
        if max_norm := self._stage.clip_norm:
            torch.nn.utils.clip_grad_norm_(self._network.parameters(), max_norm, foreach=True)
        self.optimizer.step()
        return {name: term.detach() for name, term in terms.items()}

    def __call__(self, step: int, batches: Sequence[Batch]) -> dict[str, Tensor]:
        """Run the zero-based `step`, and return this process's weighted scalar loss terms."""
        self._prepare_step(step)
        return self._run_update(batches)


class MetaStep(SupervisedStep):
    """Adapt to k tasks from the same initial state, then step toward the mean of the results.

    The authors divide the outer step by α, which makes it Reptile with a step size of β/α, and keep
    Adam's state from task to task. Batch norm statistics are updated with the parameters. The tasks
    are divided among the processes.
    """

    _stage: MetaStage

    @cached_property
    def _state(self) -> list[Tensor]:
        return get_float_state(self._network)

    @cached_property
    def _step_sizes(self) -> list[float]:
        """The step size for each tensor of `_state`, per task."""
        outer_step = self._stage.outer_rate / self._stage.learning_rate
        buffers = {buffer.data_ptr() for buffer in self._network.buffers()}
        # Statistics are never extrapolated, because a variance could become negative.
        sizes = (min(1, outer_step) if t.data_ptr() in buffers else outer_step for t in self._state)
        return [size / self._stage.tasks_per_step for size in sizes]

    def __call__(self, step: int, batches: Sequence[Batch]) -> dict[str, Tensor]:
        """Run the zero-based outer `step`, and return the loss terms of the last query batch."""
        self._prepare_step(step)
        initial_state = torch._foreach_mul(self._state, 1)
        deltas, terms = torch._foreach_mul(self._state, 0), {}
        for support, query in batched(batches, 2):
            self._run_update([support])
            terms = self._run_update([query])
            torch._foreach_sub_(self._state, initial_state)
            torch._foreach_add_(deltas, self._state)
            torch._foreach_copy_(self._state, initial_state)
        self._context.all_reduce_sum([*deltas])
        torch._foreach_mul_(deltas, self._step_sizes)
        torch._foreach_add_(self._state, deltas)
        return terms
