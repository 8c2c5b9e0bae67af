"""The time of a training step, and of sampling its batches in one process."""

import argparse
from pathlib import Path

import torch

from benchmarks.common import measure_medians_ms, print_row
from uw_enhance.models.serialization import build_network
from uw_enhance.runtime.devices import resolve_device
from uw_training.data.loader import StepBatches
from uw_training.data.sampler import Sampler
from uw_training.distributed import DistributedContext
from uw_training.recipe import load_recipe
from uw_training.steps import SupervisedStep


def measure_recipe(name: str, data: Path, context: DistributedContext) -> dict[str, float]:
    """Return the median milliseconds of an update and of sampling, for the last stage of `name`."""
    recipe = load_recipe(name)
    stage = recipe.finetune or recipe.get_stage("fit")
    network = build_network(recipe.model)
    network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    dataset = StepBatches(stage, Sampler(recipe, data, stage.sources), context)
    run_step, batches = SupervisedStep(network, stage, recipe, context), dataset[0]

    def update(step: int) -> float:
        return float(run_step(step, batches)["image"])  # waits for the device

    return measure_medians_ms({"update": update, "sample": dataset.__getitem__}, rounds=3, calls=6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("recipes", nargs="*", default=["lite", "metaue", "mtur"])
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    context = DistributedContext(resolve_device(arguments.device))
    print_row("recipe", "update ms", "sampling ms")
    for name in arguments.recipes:
        print_row(name, *measure_recipe(name, arguments.data, context).values())


if __name__ == "__main__":
    main()
