"""`uw-enhance export`."""

import argparse
import re
from pathlib import Path

from uw_enhance.atomic_io import check_output
from uw_enhance.cli import parsing


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX×]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError("expected WIDTHxHEIGHT, such as 1920x1080")
    return int(match[1]), int(match[2])


def register_verbs(verbs: parsing.Verbs) -> None:
    """Add the `export` subcommand to `verbs`."""
    parser = parsing.add_verb(verbs, "export", "Export a fixed-size ONNX model", _run_command)
    add = parser.add_argument
    add("output", type=Path, metavar="OUTPUT")
    add("--size", type=_parse_size, default="1920x1080", metavar="WxH", help="Default: %(default)s")
    parsing.add_options(parser, "model", "overwrite")


def _run_command(arguments: argparse.Namespace) -> int:
    from uw_enhance.frame import check_frame_size
    from uw_enhance.models.metadata import read_metadata

    width, height = arguments.size
    weights = read_metadata(arguments.model)
    check_frame_size(width, height)
    check_output(arguments.output, weights.path, arguments.overwrite)

    from uw_enhance.runtime.onnx_export import export_model

    export_model(weights, arguments.output, width, height)
    print(f"{arguments.output}: {weights.name} for 1×3×{height}×{width} RGB in [0, 1]")
    print("terms of its training data:", *weights.terms, sep="\n  ")
    return 0
