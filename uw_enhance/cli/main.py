"""The `uw-enhance` executable."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NoReturn

from uw_enhance.cli import compare, doctor, export, live, reprocess
from uw_enhance.errors import InputError, run_command
from uw_enhance.live.address import redact_url
from uw_enhance.options import DecodingOptions
from uw_enhance.runtime.process import tune_process


class _Parser(argparse.ArgumentParser):
    """Also reports a `--bit-depth` of 1 to 8, which is within its limits, as a usage error."""

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments = super().parse_args(args, namespace)
        try:
            DecodingOptions().apply_overrides(vars(arguments))
        except InputError as error:
            self.error(str(error))
        return arguments

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._arguments = [str(item) for item in (sys.argv[1:] if args is None else args)]
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        """Exit with the usage error `message`, in which a quoted argument has no password."""
        for argument in self._arguments:
            for text in (argument, argument.partition("=")[2]):
                message = message.replace(repr(text), repr(redact_url(text)))
                message = message.replace(text, redact_url(text))
        super().error(message)


def _get_version() -> str:
    try:
        return version("uw_enhance")
    except PackageNotFoundError:  # a source tree on PYTHONPATH
        return "(not installed)"


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands. It sets `run` to the selected one's function."""
    parser = _Parser("uw-enhance", description="Enhance underwater images.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {_get_version()}")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (live, reprocess, compare, export, doctor):
        module.register_verbs(verbs)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in `sys.argv` if None, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    if argv is None:
        tune_process()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # removes partial output
    return run_command("uw-enhance", lambda: int(arguments.run(arguments)))


if __name__ == "__main__":
    sys.exit(main())
