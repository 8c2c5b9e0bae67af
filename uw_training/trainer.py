"""The training loop, for every model and every stage."""

import copy
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from uw_enhance.correction.apply_torch import resize
from uw_enhance.errors import InputError
from uw_enhance.models.base import Network
from uw_enhance.models.metadata import WeightsMetadata
from uw_enhance.models.mobilenet import MobileNet
from uw_enhance.models.serialization import build_network, load_network, save_network
from uw_training.checkpoint import Checkpoint
from uw_training.data.loader import StepBatches, get_worker_count, load_batches
from uw_training.data.sampler import Sampler
from uw_training.distributed import DistributedContext
from uw_training.divergence import has_diverged
from uw_training.history import build_history, check_resumable
from uw_training.losses import compute_losses
from uw_training.recipe import MetaStage, Recipe, Stage, StageName
from uw_training.steps import MetaStep, SupervisedStep, get_float_state

WEIGHTS_FILE, CHECKPOINT_FILE = "weights.safetensors", "checkpoint.safetensors"
_LOG_INTERVAL_STEPS = 20


def _initialize_network(recipe: Recipe, weights: WeightsMetadata | None) -> Network:
    torch.manual_seed(recipe.seed)
    network = build_network(recipe.model)
    if weights:
        try:
            network.load_state_dict(load_network(weights).state_dict())
        except RuntimeError as error:
            message = f"{weights.path} contains {weights.settings}; the recipe has {recipe.model}"
            raise InputError(message) from error
    elif recipe.backbone:
        from uw_training.backbone import load_backbone

        for module in network.modules():
            if isinstance(module, MobileNet):
                load_backbone(module, recipe.backbone)
    return network


@torch.no_grad()
def _validate_network(
    network: Network, stage: Stage, sampler: Sampler, writer: SummaryWriter, step: int
) -> float | None:
    """Log and return the validation loss, weighted by each source's `count`; None without data."""
    source_losses, counts = [], []
    for index, source in enumerate(stage.sources):
        losses, psnrs = [], []
        for batch in sampler.build_validation_batches(source):
            batch = batch.to(next(network.parameters()).device)
            prediction = network(batch.raw)
            loss = float(sum(compute_losses(prediction, batch, stage.loss).values()))
            losses += [loss] * len(batch.raw)
            error = prediction.image.clamp(0, 1) - batch.reference
            psnrs += (-10 * (error.square().mean((1, 2, 3)) + 1e-6).log10()).tolist()
        if losses:
            tag = f"{index}_{source.kind}"
            writer.add_scalar(f"validation_psnr/{tag}", fmean(psnrs), step)
            rows = [batch.raw, prediction.image, batch.reference, *prediction[1:3]]
            image_grid = torch.cat([resize(row, batch.raw.shape[2:]) for row in rows], 2)
            writer.add_images(f"raw_output_reference_t_B/{tag}", image_grid.clamp(0, 1), step)
            source_losses.append(fmean(losses))
            counts.append(source.count)
    if not counts:
        return None
    writer.add_scalar("validation_loss", loss := fmean(source_losses, counts), step)
    return loss


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT or SIGTERM sets. A second one acts at once."""
    event = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    handlers = {number: signal.getsignal(number) for number in numbers}

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def handle_signal(*_: object) -> None:
        event.set()
        restore_handlers()

    for number in numbers:
        signal.signal(number, handle_signal)
    try:
        yield event
    finally:
        restore_handlers()


def train_stage(
    recipe: Recipe,
    name: StageName,
    data_directory: Path,
    output: Path,
    context: DistributedContext,
    initial_weights: WeightsMetadata | None = None,
) -> Path:
    """Run one stage of a recipe.

    Args:
        recipe: The model and its training settings.
        name: The stage to run.
        data_directory: The directory that the recipe's paths are relative to.
        output: The directory for the weights, checkpoint and logs. A checkpoint in it is resumed.
        context: This process's device and rank. Only rank 0 validates and accesses `output`.
        initial_weights: The weights to start from, in place of the recipe's initialization.

    Returns:
        The path of the weights with the lowest validation loss, or of the final weights if there
        is no validation data.

    Raises:
        InputError: The run cannot be resumed, or it diverged.
        KeyboardInterrupt: After SIGINT or SIGTERM, once the current step is in the checkpoint.
    """
    stage = recipe.get_stage(name)
    history = build_history(recipe, name, data_directory, initial_weights)
    weights_path, checkpoint_path = output / WEIGHTS_FILE, output / CHECKPOINT_FILE
    is_main = context.rank == 0
    stored = Checkpoint.read(checkpoint_path) if is_main and checkpoint_path.exists() else None
    if stored := context.broadcast_from_rank_zero(stored):
        check_resumable(output, history, stored.training)
        if is_main and stored.step == stage.steps and not weights_path.exists():
            raise InputError(
                f"{weights_path} is missing from a finished run: choose another --output"
            )
    elif is_main and weights_path.exists():
        raise InputError(f"{output} already contains weights: choose another --output")

    sampler = Sampler(recipe, data_directory, stage.sources)
    network = _initialize_network(recipe, initial_weights)
    network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = copy.deepcopy(network).eval()
    networks = torch.nn.ModuleDict({"network": network, "average": average})
    step_type = MetaStep if isinstance(stage, MetaStage) else SupervisedStep
    run_step = step_type(network, stage, recipe, context)
    if stored:
        stored.restore_state(networks, run_step.optimizer)
    checkpoint = stored or Checkpoint(0, math.inf, history, {})
    current_state, average_state = get_float_state(network), get_float_state(average)
    writer = SummaryWriter(output, purge_step=checkpoint.step + 1) if is_main else None

    def save_checkpoint(step: int) -> None:
        checkpoint.step = step
        checkpoint.capture_state(networks, run_step.optimizer)
        checkpoint.write(checkpoint_path)

    if is_main and not stored:
        save_checkpoint(0)  # so that an interrupted run never leaves weights without a checkpoint
    steps = range(checkpoint.step, stage.steps)
    dataset = StepBatches(stage, sampler, context)
    loader = load_batches(dataset, steps, get_worker_count(context.device))
    progress = tqdm(steps, name, steps.stop, initial=steps.start, disable=None if writer else True)
    with _defer_interrupt() as interrupt, writer or nullcontext():
        for step, batches in zip(progress, loader, strict=True):
            terms = run_step(step, batches)
            decay = min(stage.averaging, step / (step + 9))
            torch._foreach_lerp_(average_state, current_state, 1 - decay)
            completed, is_interrupted = step + 1, context.reduce_any(interrupt.is_set())
            if writer and completed % _LOG_INTERVAL_STEPS == 0:
                progress.set_postfix(loss=float(sum(terms.values())), refresh=False)
                for term, value in terms.items():
                    writer.add_scalar(f"loss/{term}", value, completed)
            if writer and (completed % stage.validate_every == 0 or completed == stage.steps):
                if has_diverged(average, batches[0]):
                    advice = f"lower {name}.learning_rate, and choose another --output"
                    raise InputError(f"training diverged by step {completed}: {advice}")
                loss = _validate_network(average, stage, sampler, writer, completed)
                if loss is None or loss <= checkpoint.best_loss:
                    checkpoint.best_loss = math.inf if loss is None else loss
                    save_network(average, weights_path, history)
                save_checkpoint(completed)
            if is_interrupted:
                if writer:
                    save_checkpoint(completed)
                raise KeyboardInterrupt
    return weights_path
