"""Train small detectors on raw and enhanced frames, and measure each on both.

Each run writes one JSON file to the output directory. Runs that have one are skipped.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2

from benchmarks import detection_data
from benchmarks.detection_results import print_summary, read_results, write_result
from uw_enhance.models.metadata import read_metadata
from uw_enhance.runtime.process import tune_process

# The versions that each detector is trained on, and those that it is run on.
TRAINING_SETS = {
    "raw": (["raw"], ["raw", "baseline", "enhanced", "strength_0.5", "local_contrast_0"]),
    "enhanced": (["enhanced"], ["enhanced", "raw"]),
    "baseline": (["baseline"], ["baseline"]),
    "mix": (["raw", "enhanced"], ["enhanced", "raw", "strength_0.5"]),
    "strength_0.5": (["strength_0.5"], ["strength_0.5"]),
    "local_contrast_0": (["local_contrast_0"], ["local_contrast_0"]),
    "local_contrast_2": (["local_contrast_2"], ["local_contrast_2"]),
}
_WATERS = ("same", "greener")
# What `--time-limit-s` reserves on a GPU for each run's set-up and inference, and for the end.
_RUN_OVERHEAD_S, _FINAL_OVERHEAD_S = 0.8, 10.0


class Run(NamedTuple):
    training_set: str
    water: str
    seed: int

    @property
    def file_name(self) -> str:
        return f"{self.water}_{self.training_set}_seed{self.seed}.json"


_EXPORTED_RUN = Run("raw", "same", 0)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="directory with images/ and annotations.json")
    add("output", type=Path, help="directory for the results and detector.onnx")
    add("--backbone", type=Path, required=True, help="timm's mobilenetv3_small_100, as safetensors")
    add("--model", default="lite", help="bundled model or weights file (default: lite)")
    add("--device", default="cpu", choices=("cpu", "cuda"))
    add("--steps", type=int, default=2000, help="steps per detector (default: 2000)")
    add("--batch-size", type=int, default=32, help="crops per step (default: 32)")
    add("--time-limit-s", type=float, help="on a GPU, lower --steps to end within this time")
    add("--seeds", type=int, default=2, help="number of seeds (default: 2)")
    add("--training-sets", nargs="+", choices=TRAINING_SETS, default=list(TRAINING_SETS))
    add("--waters", nargs="+", choices=_WATERS, default=_WATERS)
    return parser.parse_args()


def execute_runs(
    runs: Sequence[Run], arguments: argparse.Namespace, pool: Executor, array_path: Path
) -> None:
    start_s = time.monotonic()
    dataset = detection_data.read_dataset(arguments.data)
    versions = sorted({name for run in runs for name in TRAINING_SETS[run.training_set][1]})
    images, greenness = detection_data.render_versions(
        dataset.paths, versions, arguments.model, array_path, pool
    )
    splits = detection_data.split_images(dataset.is_test, greenness)
    print(f"{time.monotonic() - start_s:.0f} s: rendered {len(versions)} versions")

    # Imported after the workers have started, so that each of them does not load PyTorch.
    from benchmarks.detection_network import export_detector
    from benchmarks.detection_training import Trainer

    trainer = Trainer(dataset, images, arguments.backbone, arguments.batch_size, arguments.device)
    step_count = arguments.steps
    if arguments.time_limit_s:
        step_time_s = trainer.measure_step_time_s()
        remaining_s = arguments.time_limit_s - (time.monotonic() - start_s) - _FINAL_OVERHEAD_S
        step_count = min(step_count, int((remaining_s / len(runs) - _RUN_OVERHEAD_S) / step_time_s))
        print(f"{step_count} steps per detector, at {1e3 * step_time_s:.1f} ms per step")
    if step_count < 1:
        raise SystemExit("--steps or --time-limit-s is too low for one step per detector")
    futures = []
    for run in runs:
        training_versions, inference_versions = TRAINING_SETS[run.training_set]
        split = splits[run.water]
        version_indices = [versions.index(name) for name in training_versions]
        loss = trainer.train_detector(version_indices, split.training, step_count, run.seed)
        print(f"{time.monotonic() - start_s:.0f} s: trained {run}, loss {loss:.2f}")
        scored = {"validation": split.validation, "test": split.test}
        labels = {name: [dataset.labels[index] for index in scored[name]] for name in scored}
        detections = {
            (name, version): trainer.detect_objects(versions.index(version), scored[name])
            for name, version in product(scored, inference_versions)
        }
        result = run._asdict() | describe_settings(arguments) | {"steps": step_count, "loss": loss}
        result["image_counts"] = {name: len(indices) for name, indices in split._asdict().items()}
        path = arguments.output / run.file_name
        futures.append(pool.submit(write_result, path, result, labels, detections))
        if run == _EXPORTED_RUN:
            tensors = trainer.detector.state_dict()
            state = {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
            path = arguments.output / "detector.onnx"
            futures.append(pool.submit(export_detector, state, dataset.class_names, path))
    for future in futures:
        future.result()


def describe_settings(arguments: argparse.Namespace) -> dict[str, object]:
    """Return the settings that all runs in one output directory must share."""
    return {
        "weights_hash": read_metadata(arguments.model).hash,
        "batch_size": arguments.batch_size,
        "steps": arguments.steps,
    }


def main() -> None:
    tune_process()
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    if finished := read_results(arguments.output):
        if arguments.time_limit_s:  # the first invocation has chosen the step count
            arguments.steps, arguments.time_limit_s = finished[0]["steps"], None
        for name, value in describe_settings(arguments).items():
            if finished[0][name] != value:
                raise SystemExit(f"{arguments.output} has {name} {finished[0][name]}, not {value}")
    grid = product(arguments.training_sets, arguments.waters, range(arguments.seeds))
    runs = [run for run in map(Run._make, grid) if not (arguments.output / run.file_name).exists()]
    if runs:
        worker_count = max(1, len(os.sched_getaffinity(0)) - 1)
        context = multiprocessing.get_context("spawn")
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(worker_count, context, cv2.setNumThreads, (1,)) as pool,
        ):
            execute_runs(runs, arguments, pool, Path(directory) / "images.npy")
    print_summary(read_results(arguments.output))


if __name__ == "__main__":
    main()
