"""The `uw-train` executable. Commands import their dependencies lazily, so `--help` is fast."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from uw_enhance.atomic_io import atomic_output, check_output
from uw_enhance.cli import parsing
from uw_enhance.cli.reprocess import EXIT_INCOMPLETE
from uw_enhance.errors import InputError, run_command
from uw_enhance.runtime.process import tune_process

if TYPE_CHECKING:
    from uw_training.labelling.dataset import LabelFunction

EXIT_ALREADY_SUITED = 4
ADAPTATION_STEPS = 150
_STAGE_SUMMARIES = {
    "pretrain": "Meta-learn on synthetic underwater images",
    "finetune": "Fine-tune trained weights on real pairs",
    "fit": "Train with standard supervised learning",
}


def _run_stage(arguments: argparse.Namespace) -> int:
    from uw_training.recipe import load_recipe

    recipe, stage = load_recipe(arguments.recipe, arguments.set), arguments.stage
    recipe.get_stage(stage)  # reports a missing section before any other work

    from uw_enhance.models.metadata import read_metadata
    from uw_enhance.runtime.devices import resolve_device
    from uw_training.distributed import join_process_group
    from uw_training.trainer import train_stage

    weights = read_metadata(arguments.model) if arguments.model else None
    with join_process_group(resolve_device(arguments.device)) as context:
        path = train_stage(recipe, stage, arguments.data, arguments.output, context, weights)
    if context.rank == 0:
        print(path)
    return 0


def _run_synthesize(arguments: argparse.Namespace) -> int:
    from uw_training.data.synthetic_dataset import write_dataset

    check_output(arguments.output, arguments.rgbd, arguments.overwrite)
    pair_count = write_dataset(arguments.rgbd, arguments.output, arguments.seed, arguments.limit)
    print(f"{arguments.output}: {pair_count} pairs with their maps, and water_types.png")
    return 0


def _build_teacher(arguments: argparse.Namespace) -> "LabelFunction":
    if arguments.teacher == "classical":
        from uw_training.labelling.classical import predict_labels

        return predict_labels
    if arguments.data is None:
        raise InputError("the learned teacher needs --data; --teacher classical does not")

    from uw_enhance.models.metadata import read_metadata
    from uw_enhance.models.serialization import load_network
    from uw_enhance.runtime.devices import resolve_device
    from uw_training.labelling.features import FeatureExtractor
    from uw_training.labelling.teacher import Teacher
    from uw_training.recipe import load_recipe

    recipe, device = load_recipe(arguments.recipe, arguments.set), resolve_device(arguments.device)
    network = load_network(read_metadata(arguments.model)).to(device)
    extractor = FeatureExtractor(arguments.encoder, device)
    return Teacher(network, extractor, recipe, arguments.data, arguments.samples).predict_labels


def _run_label(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from uw_enhance.media.frame_sampler import FrameSampler
    from uw_training.labelling.dataset import label_images, write_labels

    check_output(arguments.output, arguments.input, arguments.overwrite)
    source = FrameSampler(
        arguments.input, arguments.limit, 1, arguments.topic, bit_depth=arguments.bit_depth
    )
    next(iter(source))  # rejects an unreadable input before the teacher is trained
    teacher = _build_teacher(arguments)
    images = (frame.rgb for frame in tqdm(source, "labelling", unit="frame", disable=None))
    count = write_labels(label_images(teacher, images), arguments.output)
    print(f"{arguments.output}: {count} model-labelled pairs")
    for error in source.errors:
        print(f"uw-train: {error}", file=sys.stderr)
    return EXIT_INCOMPLETE if source.errors else 0


def _run_evaluate(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from uw_enhance.enhancer import Enhancer
    from uw_enhance.quality.report import format_json
    from uw_training import evaluation

    if output := arguments.output:
        if output.suffix.lower() not in (".csv", ".json"):
            raise InputError(f"--output {output}: the name must end in .csv or .json")
        if output.is_dir():
            raise InputError(f"--output {output} is a directory: expected a file")
        check_output(output, None, arguments.overwrite)
    enhancer = Enhancer(arguments.model, arguments.device, resolution=arguments.resolution)
    score_dataset = evaluation.SCORERS[arguments.measure]
    rows = list(tqdm(score_dataset(enhancer, arguments.data), "evaluate", disable=None))
    mean = evaluation.compute_mean_row(rows)
    print(evaluation.format_table([*rows, mean]))
    if output:
        report = {"weights_hash": enhancer.weights.hash, "mean": mean, "images": rows}
        is_csv = output.suffix.lower() == ".csv"
        with atomic_output(output) as partial:
            text = evaluation.format_csv([*rows, mean]) if is_csv else format_json(report)
            partial.write_text(text, "utf-8", "replace", newline="")
    return 0


def _run_adapt(arguments: argparse.Namespace) -> int:
    from uw_enhance.media.frame_sampler import FrameSampler
    from uw_enhance.media.visualization import write_rgb
    from uw_enhance.models.metadata import read_metadata
    from uw_enhance.runtime.devices import resolve_device
    from uw_training.adaptation import adapt

    weights, output = read_metadata(arguments.model), arguments.output
    preview_path = output.with_suffix(".png") if output.name else output
    if output.is_dir() or preview_path.is_dir() or output.suffix.lower() == ".png":
        raise InputError(f"--output {output}: expected a file name, such as site.safetensors")
    for path in (output, preview_path):
        for input_path in (weights.path, arguments.input):
            check_output(path, input_path, arguments.overwrite)
    device = resolve_device(arguments.device)
    source = FrameSampler(
        arguments.input, adapt.FRAME_COUNT, 1, arguments.topic, bit_depth=arguments.bit_depth
    )
    site = adapt.read_site(source)
    for error in source.errors:
        print(f"uw-train: {error}", file=sys.stderr)
    result = adapt.adapt_model(site, weights, output, arguments.steps, arguments.seed, device)
    for comparison in result.comparisons:
        print(comparison.describe())
    if result.outcome == "failed":
        raise InputError(f"adaptation failed, and no weights were written: {result.reason}")
    if result.outcome == "unneeded":
        print(
            f"{weights.name} already suits this water, so no weights were written:", result.reason
        )
        return EXIT_ALREADY_SUITED
    with atomic_output(preview_path) as partial:
        write_rgb(partial, result.preview)
    print(f"wrote {output} and {preview_path}: {result.reason}")
    return 0


def _run_info(arguments: argparse.Namespace) -> int:
    from uw_enhance.models.metadata import read_metadata

    weights = read_metadata(arguments.model)
    print(f"file: {weights.path}\nweights_hash: {weights.hash}\nsettings: {weights.settings}")
    for entry in weights.training:
        print(f"stage {entry.get('stage')}: {', '.join(entry.get('data') or [])}")
    print("terms of its training data:", *weights.terms, sep="\n  ")
    return 0


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `uw-train`. The parsed `run` attribute is the command's function."""
    parser = argparse.ArgumentParser("uw-train", description="Train and evaluate the models.")
    parse_seed, parse_count = (parsing.build_range_parser(int, minimum) for minimum in (0, 1))
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")

    verb = parsing.add_verb(verbs, "synthesize", "Write a synthetic dataset", _run_synthesize)
    add = verb.add_argument
    add("rgbd", type=Path, metavar="RGBD", help="an RGB-D directory, or NYU's labelled .mat file")
    add("output", type=Path, metavar="OUTPUT")
    add("--limit", type=parse_count, metavar="N", help="use only the first N scenes")
    add("--seed", type=parse_seed, default=0)
    parsing.add_options(verb, "overwrite")

    verb = parsing.add_verb(verbs, "label", "Write model labels for unpaired frames", _run_label)
    parsing.add_sampler_arguments(verb)
    add = verb.add_argument
    add("output", type=Path, metavar="OUTPUT", help="the directory of the labelled dataset")
    teacher_help = "classical needs no training, and ignores the options below but --limit"
    add("--teacher", choices=["learned", "classical"], default="learned", help=teacher_help)
    add("--data", type=Path, help="root directory of the recipe's data paths")
    add(
        "--recipe",
        default="lite_pairs",
        help="its sources train the teacher (default: %(default)s)",
    )
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a recipe key")
    add("--encoder", default="facebook/dinov2-small", help="a DINOv2 model's name or directory")
    add("--samples", type=parse_count, default=2000, help="teacher training pairs (default: 2000)")
    add("--limit", type=parse_count, default=3000, help="frames to label (default: at most 3000)")
    parsing.add_options(verb, "model", "device", "overwrite")

    for stage, summary in _STAGE_SUMMARIES.items():
        verb = parsing.add_verb(verbs, stage, summary, _run_stage)
        verb.set_defaults(stage=stage)
        add = verb.add_argument
        add("recipe", metavar="RECIPE", help="a YAML file, or the name of a bundled recipe")
        add("--data", type=Path, required=True, help="root directory of the recipe's data paths")
        add("--output", type=Path, required=True, help="run directory; an existing run is resumed")
        add("--model", required=stage == "finetune", help=f"initial weights: {parsing.MODEL_HELP}")
        override_help = f"override a recipe key, such as {stage}.steps=100"
        add("--set", action="append", default=[], metavar="KEY=VALUE", help=override_help)
        parsing.add_options(verb, "device")

    verb = parsing.add_verb(verbs, "adapt", "Adapt a model to a site from raw frames", _run_adapt)
    parsing.add_sampler_arguments(verb)
    add = verb.add_argument
    add("--output", type=Path, required=True, metavar="WEIGHTS")
    add("--steps", type=parse_count, default=ADAPTATION_STEPS, help="default: %(default)s")
    add("--seed", type=parse_seed, default=0)
    parsing.add_options(verb, "model", "device", "overwrite")

    verb = parsing.add_verb(verbs, "evaluate", "Score a model on a dataset", _run_evaluate)
    add = verb.add_argument
    add("data", type=Path, metavar="DATA")
    measure_help = "picture: pairs or unpaired images; maps: in-air RGB-D; range: underwater RGB-D"
    add("--measure", choices=["picture", "maps", "range"], default="picture", help=measure_help)
    add("--output", type=Path, help="also write a .csv or .json file")
    parsing.add_options(verb, "model", "device", "resolution", "overwrite")

    verb = parsing.add_verb(verbs, "info", "Show a model's training data and its terms", _run_info)
    verb.add_argument("model", metavar="MODEL", help=parsing.MODEL_HELP)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run `uw-train` with `argv`, by default the process's, and return the exit status."""
    arguments = build_parser().parse_args(argv)
    if argv is None:
        tune_process()  # page faults otherwise take a third of a training step on the CPU
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be encodable
    return run_command("uw-train", lambda: int(arguments.run(arguments)))


if __name__ == "__main__":
    sys.exit(main())
