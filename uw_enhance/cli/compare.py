"""`uw-enhance compare`."""

import argparse
import sys
from pathlib import Path

from uw_enhance.atomic_io import atomic_output, check_output
from uw_enhance.cli import parsing
from uw_enhance.cli.reprocess import EXIT_INCOMPLETE
from uw_enhance.errors import InputError
from uw_enhance.options import ModelOptions

_DEFAULT_SEGMENT_COUNT = 8


def register_verbs(verbs: parsing.Verbs) -> None:
    """Add the `compare` subcommand to `verbs`."""
    parser = parsing.add_verb(verbs, "compare", "Measure whether enhancement helps", _run_command)
    parsing.add_sampler_arguments(parser)
    add, count = parser.add_argument, parsing.build_range_parser(int, 1)
    add("-o", "--output", type=Path, default="report.html", help="HTML report; also writes a .json")
    add("--model", action="append", help=f"{parsing.MODEL_HELP}; may be repeated (default: lite)")
    add("--references", type=Path, metavar="DIRECTORY", help="Same-named images for PSNR and SSIM")
    add("--detector", help="An object detector to run: a YOLO FILE.onnx, or MODULE:FUNCTION")
    add("--labels", type=Path, help="A COCO file or a YOLO directory, to score the detector")
    add("--runs", type=count, help="Number of segments to sample (default: 8; all with --labels)")
    add("--run-length", type=count, default=20, help="Frames per segment (default: 20)")
    parse_rate = parsing.build_range_parser(float, 0.01)
    add("--rate-hz", type=parse_rate, help="Frame rate of an image sequence")
    parsing.add_options(parser, "device", "resolution", "overwrite")


def _list_labelled_images(arguments: argparse.Namespace) -> list[str]:
    """Return the relative paths of the images that `--labels` must describe."""
    from uw_enhance.media.image_io import IMAGE_SUFFIXES, find_files

    if not arguments.detector:
        raise InputError("--labels needs --detector")
    source: Path = arguments.input
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_file() and source.suffix.lower() in IMAGE_SUFFIXES:
        return [source.name]
    if arguments.topic or not (source.is_dir() and (paths := find_files(source))):
        raise InputError(f"--labels needs a directory of images, which {source} is not")
    return [path.relative_to(source).as_posix() for path in paths]


def _run_command(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from uw_enhance.enhancer import Enhancer
    from uw_enhance.media.frame_sampler import FrameSampler
    from uw_enhance.quality.annotations import read_annotations
    from uw_enhance.quality.comparison import compare_versions
    from uw_enhance.quality.detection import Detector
    from uw_enhance.quality.report import format_json, render_html
    from uw_enhance.quality.verdicts import TASK_TITLES

    html_path = arguments.output
    if html_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{html_path}: the report's name must end in .html")
    json_path = html_path.with_suffix(".json")
    for path in (html_path, json_path):
        check_output(path, None, arguments.overwrite)
    image_names = _list_labelled_images(arguments) if arguments.labels else []
    annotations = read_annotations(arguments.labels, image_names) if image_names else None
    segment_count = arguments.runs or len(image_names) or _DEFAULT_SEGMENT_COUNT
    sampling = segment_count, arguments.run_length, arguments.topic, arguments.rate_hz
    sampler = FrameSampler(arguments.input, *sampling, arguments.bit_depth)
    detector = Detector(arguments.detector) if arguments.detector else None
    models = arguments.model or [ModelOptions.model]
    device, resolution = arguments.device, arguments.resolution
    enhancers = [Enhancer(model, device, resolution=resolution) for model in models]
    frames = tqdm(sampler, "compare", unit="frame", disable=None)
    data, examples = compare_versions(
        sampler, frames, enhancers, arguments.references, detector, annotations
    )
    for path, text in ((json_path, format_json(data)), (html_path, render_html(data, examples))):
        with atomic_output(path) as partial:
            partial.write_text(text, "utf-8")
    for error in sampler.errors:
        print(f"uw-enhance: {error}", file=sys.stderr)
    for name, verdicts in data["verdicts"].items():
        for task, title in TASK_TITLES.items():
            if verdicts[task]["outcome"] != "not measured":
                print(
                    f"{name}, {title.lower()}: " + "{outcome}; {reason}".format_map(verdicts[task])
                )
    print(f"{html_path} and {json_path}: {len(data['frames'])} frames compared")
    return EXIT_INCOMPLETE if sampler.errors else 0
