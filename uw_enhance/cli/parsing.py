"""The argument types and flags that several commands share."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from uw_enhance.offline.job import Job
from uw_enhance.options import Options

Verbs = Any  # the return type of `add_subparsers` is private
_TIME_FLAGS = {"start_s": "--start", "end_s": "--end"}
MODEL_HELP = Job.get_specs()["model"].constraint


def build_range_parser[Number: (int, float)](
    number_type: type[Number], minimum: float, maximum: float = math.inf
) -> Callable[[str], Number]:
    """Return an argparse `type` for a finite `number_type` in [`minimum`, `maximum`]."""

    def number(text: str) -> Number:  # argparse prints this name: "invalid number value"
        value = number_type(text)
        if not (minimum <= value <= maximum and math.isfinite(value)):
            limits = f"at least {minimum}" if maximum == math.inf else f"{minimum} to {maximum}"
            raise argparse.ArgumentTypeError(f"must be {limits}")
        return value

    return number


def parse_time(text: str) -> float:
    """An argparse `type` for `SECONDS`, `MM:SS` or `HH:MM:SS`. It returns seconds."""
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", text):
        raise argparse.ArgumentTypeError(f"expected SECONDS, MM:SS or HH:MM:SS, not {text!r}")
    return float(sum(float(part) * 60**index for index, part in enumerate(text.split(":")[::-1])))


def add_verb(
    verbs: Verbs, name: str, summary: str, run: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    """Add subcommand `name` to `verbs`, and return its parser.

    `summary` is its help text. `run` takes the parsed arguments, and returns the exit status.
    """
    parser: argparse.ArgumentParser = verbs.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    return parser


def add_options(parser: argparse.ArgumentParser, *names: str, options: type[Options] = Job) -> None:
    """Add a flag to `parser` for each field of `options` in `names`, from its declaration."""
    for name in names:
        spec = options.get_specs()[name]
        value_type, text = type(spec.default), spec.description.replace("%", "%%")
        if flag := _TIME_FLAGS.get(name):
            text += " [seconds, or HH:MM:SS]"
            parser.add_argument(
                flag, dest=name, type=parse_time, default=spec.default, metavar="TIME", help=text
            )
            continue
        settings: dict[str, Any] = {}
        if value_type is bool:
            settings["action"] = "store_true"
        elif value_type is tuple:
            settings["nargs"] = "+"
        elif spec.choices:  # the empty string means that the flag is absent
            settings["choices"] = [choice for choice in spec.choices if choice]
        elif spec.limits:
            settings = {"type": build_range_parser(value_type, *spec.limits), "metavar": "N"}
        if spec.limits or spec.constraint:
            text += f" [{spec.range_text}]"
        if spec.default or spec.limits:
            text += " (default: %(default)s)"
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, default=spec.default, help=text, **settings)


def add_sampler_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of a `FrameSampler` to `parser`: the input, `--topic` and `--bit-depth`."""
    parser.add_argument("input", type=Path, help="A bag, a video or an image directory")
    parser.add_argument("--topic", help=Job.get_specs()["topic"].description)
    add_options(parser, "bit_depth")
