import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from uw_enhance.models.metadata import read_metadata
from uw_enhance.models.serialization import build_network
from uw_training import trainer
from uw_training.checkpoint import Checkpoint
from uw_training.cli import main
from uw_training.data.loader import StepBatches, load_batches
from uw_training.data.sampler import Sampler
from uw_training.distributed import DistributedContext
from uw_training.recipe import load_recipe
from uw_training.steps import MetaStep, get_float_state

# One predictor's share of the context encoder's batch.
SMALL_CONTEXT_SOURCES = [
    source.model_dump() | {"count": source.count // 4} for source in load_recipe("mtur").fit.sources
]
SMALL_MODEL_OVERRIDES = {
    "lite": ["model.size=32", "backbone=null"],
    "mtur": [
        "model.size=32",
        "model.width=8",
        "data.validation=0.15",
        f"fit.sources={json.dumps(SMALL_CONTEXT_SOURCES)}",
        "backbone=null",
        "model.ensemble_size=1",
    ],
    "mtur_paper": ["model.size=32", "model.width=8"],
    "metaue": [
        "model.size=32",
        "model.widths=[4,4,4,4,4]",
        "model.depths=[1,1,1,1]",
        "model.ensemble_size=1",
        "mixed_precision=false",
        "backbone=null",
    ],
}


def build_arguments(stage, name, data, output, steps, *overrides):
    settings = [
        *SMALL_MODEL_OVERRIDES[name],
        f"{stage}.steps={steps}",
        f"{stage}.validate_every=5",
        f"{stage}.schedule.warmup=0",
        *overrides,
    ]
    options = ["--data", str(data), "--output", str(output), "--device", "cpu"]
    return [stage, name, *options, *(part for setting in settings for part in ("--set", setting))]


def are_tensors_close(first, second, **tolerance):
    first, second = load_file(first), load_file(second)
    return all(
        torch.allclose(first[key], second[key], **tolerance)
        for key in first
        if "num_batches" not in key
    )


def test_training_reduces_and_logs_the_loss(data_directory, tmp_path):
    assert main(build_arguments("fit", "mtur", data_directory, tmp_path, 40)) == 0
    events = EventAccumulator(str(tmp_path)).Reload()
    losses = [event.value for event in events.Scalars("validation_loss")]
    assert losses[-1] < losses[0]
    assert events.Tags()["images"]
    assert Checkpoint.read(tmp_path / "checkpoint.safetensors").best_loss == pytest.approx(
        min(losses)
    )
    assert read_metadata(tmp_path / "weights.safetensors").training[0]["data"] == [
        "labelled",
        "lsui/train",
        "nyu/train",
        "uieb/train",
    ]


def test_validation_selects_the_best_weights(data_directory, tmp_path, monkeypatch):
    losses, snapshots = iter([3.0, 1.0, 2.0]), []

    def validate_network(network, *_):
        snapshots.append(network.context.predictors[0].head.bias.clone())
        return next(losses)

    monkeypatch.setattr(trainer, "_validate_network", validate_network)
    assert main(build_arguments("fit", "mtur", data_directory, tmp_path, 15)) == 0
    saved = load_file(tmp_path / "weights.safetensors")["context.predictors.0.head.bias"]
    assert [torch.equal(saved, snapshot) for snapshot in snapshots] == [False, True, False]


@pytest.mark.parametrize(("stage", "name"), [("fit", "lite"), ("pretrain", "metaue")])
@pytest.mark.slow
def test_killed_run_resumes_to_the_same_result(stage, name, data_directory, tmp_path, wait_until):
    uninterrupted, interrupted = (
        build_arguments(stage, name, data_directory, tmp_path / run, 25) for run in "ab"
    )
    assert main(uninterrupted) == 0
    checkpoint = tmp_path / "b/checkpoint.safetensors"
    with subprocess.Popen([sys.executable, "-m", "uw_training.cli", *interrupted]) as process:
        wait_until(lambda: checkpoint.exists() and Checkpoint.read(checkpoint).step > 0, 180)
        process.kill()
    assert Checkpoint.read(checkpoint).step < 25
    assert main(interrupted) == 0
    for file in ("checkpoint.safetensors", "weights.safetensors"):
        assert are_tensors_close(tmp_path / "a" / file, tmp_path / "b" / file, rtol=0, atol=0)
    assert main([*interrupted, "--set", "seed=1"]) == 1  # the recipe differs from the checkpoint's


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("fit.steps=100", "fit.steps is 100 in the recipe and 1"),
        ("data.crop=[0.5,1]", "data.crop.0 is 0.5 in the recipe and 0.8"),
        ("fit.clip_norm=null", "fit.clip_norm is null in the recipe and 1.0"),
    ],
)
def test_resume_error_names_the_differing_key(
    override, difference, data_directory, tmp_path, capsys
):
    arguments = build_arguments("fit", "mtur", data_directory, tmp_path, 1)
    assert main(arguments) == 0
    assert main([*arguments, "--set", override]) == 1
    assert f"cannot resume {tmp_path}: {difference} in the checkpoint" in capsys.readouterr().err


def test_resume_rejects_different_initial_weights(data_directory, tmp_path, capsys):
    assert main(build_arguments("fit", "mtur", data_directory, tmp_path / "a", 1)) == 0
    arguments = build_arguments("fit", "mtur", data_directory, tmp_path / "b", 1)
    assert main([*arguments, "--model", str(tmp_path / "a/weights.safetensors")]) == 0
    assert main(arguments) == 1
    assert "a different --model" in capsys.readouterr().err


def test_run_from_weights_without_terms_resumes(data_directory, tmp_path):
    assert main(build_arguments("fit", "mtur", data_directory, tmp_path / "a", 1)) == 0
    arguments = build_arguments("fit", "mtur", data_directory, tmp_path / "b", 1)
    arguments += ["--model", str(tmp_path / "a/weights.safetensors")]
    assert main(arguments) == 0
    checkpoint = Checkpoint.read(path := tmp_path / "b/checkpoint.safetensors")
    del checkpoint.training[0]["terms"]
    checkpoint.write(path)
    assert main(arguments) == 0


def test_resume_rejects_changed_data_and_accepts_moved_data(data_directory, tmp_path, capsys):
    copy = shutil.copytree(data_directory, tmp_path / "copy")
    assert main(build_arguments("fit", "mtur", data_directory, tmp_path / "run", 1)) == 0
    arguments = build_arguments("fit", "mtur", copy, tmp_path / "run", 1)
    (copy / "uieb/train/raw/Thumbs.db").write_text("not an image")
    assert main(arguments) == 0
    shutil.copy(copy / "uieb/train/raw/0.png", copy / "uieb/train/raw/1.png")
    assert main(arguments) == 1
    assert "the files in uieb/train differ" in capsys.readouterr().err


def test_finished_run_without_weights_is_an_error(data_directory, tmp_path, capsys):
    arguments = build_arguments("fit", "mtur", data_directory, tmp_path, 1)
    assert main(arguments) == 0
    (tmp_path / "weights.safetensors").unlink()
    assert main(arguments) == 1
    assert "is missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "learning_rate"), [("mtur", 1e6), ("mtur", 3), ("mtur_paper", 3), ("lite", 3)]
)
def test_diverged_run_fails_and_writes_no_weights(
    name, learning_rate, data_directory, tmp_path, capsys
):
    overrides = f"fit.learning_rate={learning_rate}", "data.validation=0"
    arguments = build_arguments("fit", name, data_directory, tmp_path, 3, *overrides)
    assert main(arguments) == 1
    assert "diverged" in capsys.readouterr().err
    assert not (tmp_path / "weights.safetensors").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_loses_no_step(signal_number, data_directory, tmp_path, monkeypatch):
    uninterrupted, interrupted = (
        build_arguments("fit", "mtur", data_directory, tmp_path / run, 4) for run in "ab"
    )
    assert main(uninterrupted) == 0
    sample_batches = StepBatches.__getitem__

    def interrupt_third_step(self, step):
        if step == 2:
            signal.raise_signal(signal_number)
        return sample_batches(self, step)

    monkeypatch.setattr(StepBatches, "__getitem__", interrupt_third_step)
    assert main(interrupted) == 130
    assert Checkpoint.read(tmp_path / "b/checkpoint.safetensors").step == 3
    assert main(interrupted) == 0
    first, second = ((tmp_path / run / "weights.safetensors").read_bytes() for run in "ab")
    assert first == second


def test_weights_carry_the_terms_of_their_data(data_directory, tmp_path):
    terms = (
        "terms={uieb/train: 'Harbor: internal use', nyu/train: 'Rooms: MIT', "
        "labelled: 'Rooms: MIT', lsui/train: 'Rooms: MIT', unused: 'None'}"
    )
    assert main(build_arguments("fit", "mtur", data_directory, tmp_path, 1, terms)) == 0
    weights = read_metadata(tmp_path / "weights.safetensors")
    assert weights.terms == ("Harbor: internal use", "Rooms: MIT")


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_worker_processes_sample_the_same_batches(data_directory):
    recipe = load_recipe("lite", ["model.size=32"])
    sampler = Sampler(recipe, data_directory, recipe.fit.sources)
    dataset = StepBatches(recipe.fit, sampler, DistributedContext())
    expected, actual = (list(load_batches(dataset, range(5, 8), count)) for count in (0, 2))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert not torch.equal(expected[0][0].raw, expected[1][0].raw)


def test_outer_step_is_reptile_and_updates_batch_norm(data_directory):
    results = []
    for outer_rate in (1e-3, 5e-4):
        recipe = load_recipe(
            "metaue", [*SMALL_MODEL_OVERRIDES["metaue"], f"pretrain.outer_rate={outer_rate}"]
        )
        torch.manual_seed(0)
        network = build_network(recipe.model)
        start = torch.cat([tensor.flatten() for tensor in get_float_state(network)])
        sampler = Sampler(recipe, data_directory, recipe.pretrain.sources)
        run_step = MetaStep(network, recipe.pretrain, recipe, DistributedContext())
        run_step(0, StepBatches(recipe.pretrain, sampler, DistributedContext())[0])
        # Adam's state is kept from task to task.
        step_counts = {int(state["step"]) for state in run_step.optimizer.state.values()}
        assert step_counts == {2 * recipe.pretrain.tasks_per_step}
        results.append(torch.cat([tensor.flatten() for tensor in get_float_state(network)]) - start)
        assert network.scene.first[0][1].running_mean.any()
    assert torch.allclose(results[0] / 2, results[1], atol=1e-6)


def test_finetuning_starts_from_pretrained_weights(data_directory, tmp_path):
    assert main(build_arguments("pretrain", "metaue", data_directory, tmp_path / "a", 1)) == 0
    finetune = build_arguments(
        "finetune", "metaue", data_directory, tmp_path / "b", 1, "finetune.learning_rate=1e-9"
    )
    assert main([*finetune, "--model", "lite"]) == 1
    assert main([*finetune, "--model", str(tmp_path / "a/weights.safetensors")]) == 0
    first, second = (load_file(tmp_path / run / "weights.safetensors") for run in "ab")
    assert torch.allclose(first["transmission.last.weight"], second["transmission.last.weight"])
    history = read_metadata(tmp_path / "b/weights.safetensors").training
    assert [entry["stage"] for entry in history] == ["pretrain", "finetune"]


def run_torchrun(command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    address = ["--master-addr", "127.0.0.1", "--master-port", port, "--local-addr", "127.0.0.1"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [*launcher, "-m", "uw_training.cli", *command], check=True, env=environment, timeout=300
    )


@pytest.mark.slow
def test_two_processes_divide_the_meta_tasks(data_directory, tmp_path):
    learning_rates = "pretrain.learning_rate=1e-4", "pretrain.outer_rate=1e-4"
    single_process, two_processes = (
        build_arguments("pretrain", "metaue", data_directory, tmp_path / run, 1, *learning_rates)
        for run in "ab"
    )
    assert main(single_process) == 0
    run_torchrun(two_processes)
    first, second = (load_file(tmp_path / run / "checkpoint.safetensors") for run in "ab")
    # Each process has its own Adam state, so only the statistics agree closely.
    key = "network.scene.first.0.1.running_mean"
    assert first[key].abs().max() > 0.01
    assert torch.allclose(first[key], second[key], atol=5e-4)


@pytest.mark.slow
def test_two_processes_divide_a_batch(data_directory, tmp_path):
    run_torchrun(build_arguments("fit", "mtur", data_directory, tmp_path, 30))
    losses = [
        event.value for event in EventAccumulator(str(tmp_path)).Reload().Scalars("validation_loss")
    ]
    assert len(losses) == 6  # only rank 0 logs
    assert losses[-1] < losses[0]
