"""`uw-enhance doctor`."""

import argparse

from uw_enhance.cli import parsing


def register_verbs(verbs: parsing.Verbs) -> None:
    """Add the `doctor` verb to `verbs`."""
    parser = parsing.add_verb(verbs, "doctor", "Diagnose missing or slow frames", _run_doctor)
    parser.add_argument("topic", nargs="?", metavar="TOPIC", help="image topic (default: all)")
    parser.add_argument(
        "--seconds",
        type=parsing.build_range_parser(float, 0.1),
        default=4,
        help="timeout for discovery, and then the time to receive from each camera (default: 4)",
    )


def _run_doctor(arguments: argparse.Namespace) -> int:
    from uw_enhance.ros.doctor.checks import run_checks

    has_error = False
    for level, text in run_checks(arguments.topic, arguments.seconds):
        print(f"{level:>7}  {text}", flush=True)
        has_error |= level == "error"
    return int(has_error)
