"""`uw-enhance images`: one image file, or a directory of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from uw_enhance.atomic_io import atomic_output, check_output
from uw_enhance.errors import InferenceError, InputError
from uw_enhance.media.file_search import list_files
from uw_enhance.media.image_io import ImageSet
from uw_enhance.media.suffixes import IMAGE_SUFFIXES
from uw_enhance.offline import labels
from uw_enhance.offline.batch import is_recording
from uw_enhance.offline.image_output import encode_result, get_map_paths, write_files
from uw_enhance.offline.job import Job, Report, format_names
from uw_enhance.offline.prefetch import map_in_threads
from uw_enhance.runtime.devices import get_default_thread_count

type _Contents = dict[Path, bytes]


class _FileEnhancer:
    """Enhances independent files of the set `paths`, on any thread."""

    def __init__(self, job: Job, paths: list[Path]) -> None:
        self._job, self.images = job, ImageSet(paths, job.bit_depth)
        self.enhancer = job.create_enhancer()
        self._fixed_matrix = job.estimate_fixed_matrix(self.enhancer)

    def enhance_file(self, source: Path, target: Path) -> tuple[_Contents, list[str]]:
        """Return the result of `encode_result` for the image file `source`."""
        image, frame = self.images.read_frame(source)
        with closing(self._job.create_stream(self.enhancer, self._fixed_matrix)) as stream:
            return encode_result(self._job, stream.process_frame(frame, 0), target, image)

    def report_bit_depth(self, report: Report) -> None:
        if self.images.warning:
            report.warnings["bit depth"] = self.images.warning


def _write_atomically(contents: _Contents, directory: Path = Path()) -> None:
    for path, content in contents.items():
        with atomic_output(directory / path) as partial_path:
            partial_path.write_bytes(content)


def _enhance_single_image(job: Job, report: Report) -> None:
    is_directory = job.output.is_dir() or not job.output.suffix
    target = job.output / job.input.name if is_directory else job.output
    job.check_output(target)
    for path in get_map_paths(job, target).values():
        check_output(path, job.input, job.overwrite or job.skip_existing)
    files = _FileEnhancer(job, [])
    contents, omissions = files.enhance_file(job.input, target)
    _write_atomically(contents)
    files.report_bit_depth(report)
    report.add_omissions(job.input, omissions)
    report.frame_count = 1


def _plan_directory(job: Job, report: Report) -> tuple[list[Path], ...]:
    """Validate the output. Return the relative paths of the images, labels and other files."""
    if job.output.is_file():
        raise InputError(f"{job.output} is a file: an input directory needs an output directory")
    if job.skip_existing:
        check_output(job.output, job.input, overwrite=True)
    else:
        job.check_output(job.output)
    names = [path.relative_to(job.input) for path in list_files(job.input, report.add_error)]
    label_names = list(filter(labels.is_label_file, names))
    other_names = [name for name in names if not labels.is_label_file(name)]
    image_names = [name for name in other_names if name.suffix.lower() in IMAGE_SUFFIXES]
    skipped_names = sorted({*other_names} - {*image_names})
    if not image_names:
        details = f"; {format_names(skipped_names)}: unsupported format" if skipped_names else ""
        raise InputError(f"{job.input} contains no images{details}")
    if masks := sorted({name.parent for name in label_names if labels.is_mask(name)}):
        report.warnings["masks"] = f"copied as label masks, not enhanced: {format_names(masks)}"
    for name in (*{name.parent for name in names}, *names):  # any of them may be a symbolic link
        check_output(job.output, job.input / name, overwrite=True)
        check_output(job.output / name, job.input / name, overwrite=True)
    map_names = (path for name in image_names for path in get_map_paths(job, name).values())
    if collisions := set(names).intersection(map_names):
        raise InputError(f"{job.input / min(collisions)} has the name of an output map: move it")
    return image_names, label_names, skipped_names


@contextmanager
def _open_directory(job: Job) -> Iterator[Callable[[_Contents], None]]:
    """Provide a function that writes files at paths relative to `job.output`.

    They appear together when the context exits. With `skip_existing` each appears when it is
    complete, so that an interrupted job can be resumed.
    """
    if job.skip_existing:
        yield partial(_write_atomically, directory=job.output)
    else:
        with atomic_output(job.output, merge=True) as staging_directory:
            yield partial(write_files, directory=staging_directory)


def _enhance_directory(job: Job, report: Report) -> None:
    image_names, label_names, skipped_names = _plan_directory(job, report)
    paths = [job.input / name for name in image_names]
    if job.skip_existing:
        image_names = [name for name in image_names if not (job.output / name).exists()]
        label_names = [name for name in label_names if not (job.output / name).exists()]
        report.skipped_count = len(paths) - len(image_names)
    files = _FileEnhancer(job if job.resolution == "native" else replace(job, threads=1), paths)
    names_by_omission = defaultdict[str, list[Path]](list)

    def process_file(name: Path) -> str | list[str]:
        """Write the outputs for relative path `name`. Return the omissions, or an error message."""
        try:
            contents, omissions = files.enhance_file(job.input / name, name)
        except (InputError, InferenceError, MemoryError) as error:
            return str(error) if str(name) in str(error) else f"{job.input / name}: {error}"
        write_contents(contents)
        return omissions

    # Each thread processes complete files, so that decoding overlaps with encoding.
    thread_count = 1 if files.enhancer.is_native else job.threads or get_default_thread_count()
    with (
        job.create_progress_bar(len(image_names), "image") as progress_bar,
        _open_directory(job) as write_contents,
        closing(map_in_threads(process_file, image_names, thread_count)) as outcomes,
    ):
        for name, outcome in zip(image_names, outcomes, strict=True):
            if isinstance(outcome, str):
                report.add_error(outcome)
            else:
                report.frame_count += 1
                for omission in set(outcome):
                    names_by_omission[omission].append(name)
            progress_bar.update()
        if not report.frame_count and not report.skipped_count:
            raise InputError(f"no image in {job.input} could be enhanced")
        for name in label_names:
            try:
                content = labels.read_label_file(name, job.input, job.output)
            except OSError as error:
                report.add_error(f"cannot read {job.input / name}: {error.strerror}")
            else:
                write_contents({name: content})
    files.report_bit_depth(report)
    report.add_omissions(job.input, skipped_names)
    for omission, names in sorted(names_by_omission.items()):
        report.warnings[omission] = f"not copied from {format_names(names)}: {omission}"


def enhance_images(job: Job, report: Report) -> None:
    """Enhance the image, directory, video or bag `job.input`, and update `report`."""
    if is_recording(job, job.input):
        from uw_enhance.offline.frames import extract_frames  # FFmpeg is slow to import

        extract_frames(job, report)
    elif job.selects_frames:
        raise InputError(f"--every, --start, --end and --topic need a video or a bag: {job.input}")
    elif job.hold_correction:
        raise InputError("--hold-correction needs a video or a bag: use --fixed-correction")
    elif job.input.is_dir():
        _enhance_directory(job, report)
    else:
        _enhance_single_image(job, report)
