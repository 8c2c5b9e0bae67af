"""`uw-enhance images`, `video` and `bag`."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from uw_enhance.cli import parsing
from uw_enhance.offline.job import BagOptions, ImagesOptions, Job, Report, VideoOptions

EXIT_FAILED, EXIT_INCOMPLETE = 1, 3


def register_verbs(verbs: parsing.Verbs) -> None:
    """Add the `images`, `video` and `bag` subcommands to `verbs`."""
    for name, options, summary in (
        (
            "images",
            ImagesOptions,
            "Enhance images, or extract enhanced frames from a video or bag",
        ),
        ("video", VideoOptions, "Enhance a video, or write a bag's camera as a video"),
        ("bag", BagOptions, "Copy a bag, and add enhanced topics for its cameras"),
    ):
        parser = parsing.add_verb(verbs, name, summary, _run_command)
        parser.set_defaults(kind=name)
        add = parser.add_argument
        add("inputs", type=Path, nargs="+", metavar="INPUT", help="A file, a bag or a directory")
        add("output", type=Path, metavar="OUTPUT", help="A directory, if there are several inputs")
        parsing.add_options(parser, *options.get_specs())
        parse_count = parsing.build_range_parser(int, 1)
        add("--jobs", type=parse_count, default=1, metavar="N", help="Parallel inputs")
        add("--scheduler", metavar="ADDRESS", help="Process the inputs on this Dask cluster")


def _print_messages(report: Report) -> None:
    lines = [*report.errors, *report.warnings.values()]
    if unlisted_count := report.error_count - len(report.errors):
        lines.append(f"and {unlisted_count} more errors")
    for line in lines:
        print(f"uw-enhance: {line}", file=sys.stderr)


def _print_report(job: Job, report: Report, is_only_job: bool) -> None:
    _print_messages(report)
    if error := report.fatal_error:
        prefix = "" if is_only_job or str(job.input) in error else f"{job.input}: "
        print(f"uw-enhance: {prefix}{error}", file=sys.stderr)
    elif not job.quiet:
        counts = {"existing skipped": report.skipped_count, "errors": report.error_count}
        suffix = "".join(f", {count} {name}" for name, count in counts.items() if count)
        summary = f"{report.frame_count} enhanced in {report.elapsed_s:.1f} s{suffix}"
        print(f"{job.output}: {summary}", flush=True)


def _run_command(arguments: argparse.Namespace) -> int:
    from uw_enhance.offline.batch import plan_jobs
    from uw_enhance.offline.runner import run_jobs

    inputs, output, values = arguments.inputs, arguments.output, vars(arguments)
    values["topics"] = sorted(set(values.get("topics", ())))  # `Job` rejects duplicates
    if arguments.scheduler:  # the workers have a different working directory
        inputs, output = [path.absolute() for path in inputs], output.absolute()
        if Path(arguments.model).is_file():
            values["model"] = str(Path(arguments.model).absolute())
    template, listing = Job(arguments.kind, inputs[0], output).apply_overrides(values), Report()
    jobs = plan_jobs(template, inputs, listing)
    _print_messages(listing)
    has_failed, has_errors = False, listing.error_count > 0
    with closing(run_jobs(jobs, arguments.jobs, arguments.scheduler)) as results:
        for job, report in results:
            _print_report(job, report, is_only_job=len(jobs) == 1)
            has_failed |= bool(report.fatal_error)
            has_errors |= report.error_count > 0
    return EXIT_FAILED if has_failed else EXIT_INCOMPLETE if has_errors else 0
