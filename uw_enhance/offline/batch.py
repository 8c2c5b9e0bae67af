"""The expansion of a command's inputs into jobs: one for each bag, video or set of images."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from uw_enhance.atomic_io import check_output
from uw_enhance.errors import InputError
from uw_enhance.media.bags import discovery
from uw_enhance.media.file_search import walk_directory
from uw_enhance.media.suffixes import IMAGE_SUFFIXES, VIDEO_INPUT_SUFFIXES, VIDEO_OUTPUT_SUFFIXES
from uw_enhance.offline.job import Job, Report, format_names


def is_recording(job: Job, path: Path) -> bool:
    """Return whether `path` is one video or one bag, as an input of the command of `job`."""
    if path.is_dir():
        needs_bag = job.kind == "bag" or bool(job.topic)
        is_bag = discovery.is_bag_directory(path)
        return is_bag and (needs_bag or not discovery.is_media_directory(path))
    return discovery.has_storage_files(path) or path.suffix.lower() in VIDEO_INPUT_SUFFIXES


def _list_entries(job: Job, directory: Path, report: Report) -> Iterator[Path]:
    """Yield the files under `directory`, with each ROS 2 bag as its directory."""
    for parent, subdirectories, names in walk_directory(directory, report.add_error):
        if is_recording(job, parent):
            subdirectories.clear()
            yield parent
        else:
            yield from discovery.drop_incomplete_forms([parent / name for name in names])


def _find_recordings(job: Job, directory: Path, report: Report) -> list[Path] | None:
    """Return the recordings under `directory`; None if it is a single input."""
    if not directory.is_dir() or is_recording(job, directory):
        return None
    listing = Report()
    entries = list(_list_entries(job, directory, listing))
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in entries)
    if job.kind == "images" and has_images and not job.selects_frames:
        return None
    bags = [path for path in entries if discovery.has_storage_files(path)]
    videos = [path for path in entries if path.suffix.lower() in VIDEO_INPUT_SUFFIXES]
    recordings = bags if job.kind == "bag" or job.topic else videos or bags
    if not recordings:
        if job.kind == "images":
            return None
        raise InputError(f"{directory} contains no {'bag' if job.topic else job.kind}s")
    for error in listing.errors:
        report.add_error(error)
    if skipped := sorted(str(path.relative_to(directory)) for path in {*entries} - {*recordings}):
        report.warnings[str(directory)] = f"skipped in {directory}: {format_names(skipped)}"
    return recordings


def _name_output(job: Job, source: Path, name: Path) -> Path:
    """Return the output path for `source`, whose path relative to the batch is `name`."""
    if not is_recording(job, source):
        return job.output / name
    if source.is_dir():
        return job.output / (f"{name}.mp4" if job.kind == "video" else name)
    name = discovery.strip_zstd_suffix(name)
    if job.kind == "images":
        name = name.with_suffix("")
    elif job.kind == "video" and name.suffix.lower() not in VIDEO_OUTPUT_SUFFIXES:
        name = name.with_suffix(".mp4")
    elif job.kind == "bag" and job.storage and discovery.is_ros2_file(name):
        name = name.with_suffix(".mcap" if job.storage == "mcap" else ".db3")
    return job.output / name


def plan_jobs(template: Job, inputs: Sequence[Path], report: Report) -> list[Job]:
    """Return a copy of `template` for each input, and for each recording in a directory of them.

    In a batch, `template.output` is a directory that mirrors the inputs' names. `report` receives
    what a directory's listing skipped.

    Raises:
        InputError: Two outputs collide, or an output overlaps an input.
    """
    output, pairs, is_batch = template.output, [], len(inputs) > 1
    for source in map(discovery.get_bag_path, inputs):
        name = Path(source.resolve().name)
        if (recordings := _find_recordings(template, source, report)) is None:
            pairs.append((source, _name_output(template, source, name)))
            continue
        prefix, is_batch = name if len(inputs) > 1 else Path(), True
        check_output(output / prefix, source, overwrite=True)
        for path in recordings:
            pairs.append((path, _name_output(template, path, prefix / path.relative_to(source))))
    if not is_batch and not (template.kind == "video" and output.is_dir()):
        return [replace(template, input=pairs[0][0])]
    if output.is_file():
        raise InputError(f"{output} is a file: with several inputs, the output must be a directory")
    _check_collisions(pairs)
    return [replace(template, input=source, output=path) for source, path in pairs]


def _check_collisions(pairs: list[tuple[Path, Path]]) -> None:
    """Raise `InputError` if the output of an (input, output) pair overlaps another's path."""
    path, count = Counter(output for _, output in pairs).most_common(1)[0]
    if count > 1:
        sources = format_names([source for source, output in pairs if output == path])
        raise InputError(f"the outputs of {sources} would collide at {path}")
    sources_by_path = {source.resolve(): source for source, _ in pairs}
    for _, output in pairs:
        for ancestor in (resolved := output.resolve(), *resolved.parents):
            check_output(output, sources_by_path.get(ancestor), overwrite=True)
