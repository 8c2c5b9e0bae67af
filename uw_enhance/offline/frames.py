"""`uw-enhance images` for a video or a bag: each selected frame becomes an image file."""

import csv
from contextlib import closing
from pathlib import Path

from uw_enhance.atomic_io import atomic_output
from uw_enhance.errors import InputError
from uw_enhance.frame import PixelFormat
from uw_enhance.media.bags.discovery import has_storage_files
from uw_enhance.media.suffixes import IMAGE_SUFFIXES
from uw_enhance.offline import frame_source
from uw_enhance.offline.frame_source import SequenceFrame
from uw_enhance.offline.image_output import encode_result, write_files
from uw_enhance.offline.job import Job, Report
from uw_enhance.offline.prefetch import map_in_threads, run_pipeline
from uw_enhance.runtime.devices import get_default_thread_count
from uw_enhance.stream import Result

_INDEX_FILE = "frames.csv"


def extract_frames(job: Job, report: Report) -> None:
    """Write the enhanced frames of `job.input` to the directory `job.output`."""
    if job.output.is_file() or job.output.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{job.output} must be a directory, to hold the frames of {job.input}")
    job.check_output(job.output)
    if has_storage_files(job.input):
        camera = frame_source.open_camera(job, report)
        frames, topic = frame_source.read_bag_frames(job, report, camera), camera.topic
    else:
        frame_source.check_no_topic(job)
        frames, topic = frame_source.read_video_frames(job, report), None
    enhancer = job.create_enhancer()
    prefix = job.input.resolve().name if job.input.is_dir() else job.input.stem

    def process_frame(item: SequenceFrame) -> tuple[SequenceFrame, Result | None]:
        is_8_bit = item.frame.pixel_format.bits == 8 or job.frame_format == "jpg"
        pixel_format = PixelFormat(bits=8 if is_8_bit else 16)
        return item, frame_source.enhance_frame(job, report, stream, item, pixel_format)

    def write_frame(pair: tuple[SequenceFrame, Result | None]) -> tuple[str, int] | None:
        item, result = pair
        if result is None:
            return None
        name = f"{prefix}_{item.frame_index:06d}.{job.frame_format}"
        write_files(encode_result(job, result, Path(name))[0], partial)
        return name, item.stamp_ns

    thread_count = job.threads or get_default_thread_count()
    with (
        closing(job.create_stream(enhancer, job.estimate_fixed_matrix(enhancer, topic))) as stream,
        job.create_progress_bar(None, "frame") as progress_bar,
        atomic_output(job.output, merge=True) as partial,
        closing(frames),
        run_pipeline(frames, process_frame) as results,
        closing(map_in_threads(write_frame, results, thread_count)) as rows,
    ):
        partial.mkdir(exist_ok=True)
        path = partial / _INDEX_FILE
        with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            index_writer = csv.writer(file)
            index_writer.writerow(["file", "stamp_ns"])
            for row in filter(None, rows):
                index_writer.writerow(row)
                progress_bar.update()
        frame_source.check_frame_count(job, report.frame_count)
