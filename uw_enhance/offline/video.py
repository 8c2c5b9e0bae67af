"""`uw-enhance video`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import chain, islice, pairwise
from statistics import median_low

import av

from uw_enhance.atomic_io import atomic_output
from uw_enhance.errors import InputError
from uw_enhance.frame import Frame, PixelFormat
from uw_enhance.media.bags.discovery import has_storage_files
from uw_enhance.media.image_io import convert_to_rgb8
from uw_enhance.media.suffixes import VIDEO_OUTPUT_SUFFIXES
from uw_enhance.media.video import convert_to_rgb
from uw_enhance.media.video_file.encoder import EncoderSettings
from uw_enhance.media.video_file.reader import VideoItem, VideoReader
from uw_enhance.media.video_file.writer import VideoSource, VideoWriter
from uw_enhance.offline import frame_source
from uw_enhance.offline.frame_source import SequenceFrame
from uw_enhance.offline.job import Job, Report
from uw_enhance.offline.prefetch import run_pipeline

_BAG_TIME_BASE, _DEFAULT_INTERVAL_NS = Fraction(1, 60_000), 33_333_333
_RATE_SAMPLE_COUNT, _MAX_LATENCY_CHANGE_NS = 10, 10**9

# A frame to enhance with the video frame that has its timestamp, or another stream's packet.
type _Item = tuple[SequenceFrame, av.VideoFrame] | VideoItem


def _get_interval_ns(previous: SequenceFrame, item: SequenceFrame) -> int:
    """Return the time between two stamps, or between the times of recording if a stamp is wrong."""
    stamp_ns, recorded_ns = item.stamp_ns - previous.stamp_ns, item.time_ns - previous.time_ns
    is_valid = stamp_ns > 0 and abs(stamp_ns - recorded_ns) < _MAX_LATENCY_CHANGE_NS
    return stamp_ns if is_valid else recorded_ns if recorded_ns > 0 else _DEFAULT_INTERVAL_NS


def _open_bag(
    job: Job, report: Report, stack: ExitStack
) -> tuple[VideoSource, Iterator[_Item], int]:
    """Return the format of the bag's camera as a video, its frames, and their number."""
    camera = frame_source.open_camera(job, report)
    frames = stack.enter_context(closing(frame_source.read_bag_frames(job, report, camera)))
    head = list(islice(frames, _RATE_SAMPLE_COUNT))
    frame_source.check_frame_count(job, len(head))
    interval_ns = median_low([_get_interval_ns(*pair) for pair in pairwise(head)] or [10**9])
    rate = Fraction(10**9, interval_ns).limit_denominator(1001) or Fraction(1, 1000)
    first = av.VideoFrame.from_ndarray(convert_to_rgb8(head[0].frame))

    def read_items() -> Iterator[_Item]:
        previous, time_ns = None, 0
        for item in chain(head, frames):
            time_ns += _get_interval_ns(previous, item) if previous else 0
            previous, timing = item, av.VideoFrame()
            timing.pts = round(Fraction(time_ns, 10**9) / _BAG_TIME_BASE)
            timing.duration = round(1 / (rate * _BAG_TIME_BASE))
            yield item, timing

    return VideoSource(first, rate, _BAG_TIME_BASE), read_items(), camera.frame_count


def _open_video(job: Job, reader: VideoReader) -> tuple[VideoSource, Iterator[_Item], int]:
    """Return the format of the video, its frames and packets, and the number of frames if known."""
    with closing(VideoReader(job.input)) as probe:
        head = [frame for _, frame in islice(probe.read_frames(job.start_s, job.end_s), 1)]
    frame_source.check_frame_count(job, len(head))

    def read_items() -> Iterator[_Item]:
        for item in reader.read_items(job.start_s, job.end_s):
            if isinstance(item, av.VideoFrame):
                time_ns = round(reader.get_frame_time_s(item) * 1e9)
                yield (
                    SequenceFrame(0, Frame.from_array(convert_to_rgb(item)), time_ns, time_ns),
                    item,
                )
            else:
                yield item

    source = VideoSource(head[0], reader.rate, reader.time_base, reader, job.start_s, job.end_s)
    return source, read_items(), reader.stream.frames


def _write_video(job: Job, report: Report, stack: ExitStack) -> None:
    reader = None
    if has_storage_files(job.input):
        source, items, frame_count = _open_bag(job, report, stack)
    else:
        frame_source.check_no_topic(job)
        reader = stack.enter_context(closing(VideoReader(job.input, report.add_error)))
        source, items, frame_count = _open_video(job, reader)
    partial = stack.enter_context(atomic_output(job.output))
    settings = EncoderSettings(job.encoder, job.preset, job.crf)
    writer = VideoWriter(
        partial,
        source,
        settings,
        job.side_by_side,
        lambda text: report.add_error(f"{job.input}: {text}"),
    )
    stack.callback(writer.close)
    enhancer = job.create_enhancer()
    stream = job.create_stream(enhancer, job.estimate_fixed_matrix(enhancer, job.topic))
    stack.callback(stream.close)
    total = None if job.has_time_range else frame_count or None
    progress_bar = stack.enter_context(job.create_progress_bar(total, "frame"))

    def process_item(item: _Item) -> VideoItem:
        if not isinstance(item, tuple):
            return item
        source_frame, timing = item
        frame = source_frame.frame
        pixel_format = frame.pixel_format if reader else PixelFormat()
        result = frame_source.enhance_frame(job, report, stream, source_frame, pixel_format)
        images = [frame.convert(pixel_format)] if job.side_by_side else []
        images.append(result.image if result else frame.convert(pixel_format))
        progress_bar.update()
        return writer.build_frame(timing, images)

    with run_pipeline(items, process_item) as outputs:
        for output in outputs:
            writer.write_item(output)
    frame_source.check_frame_count(job, report.frame_count)
    report.add_omissions(job.input, writer.finalize_file())
    report.add_warnings(job.input, [*(reader.list_warnings() if reader else ()), *writer.warnings])


def enhance_video(job: Job, report: Report) -> None:
    """Write the enhanced video or bag camera `job.input` to `job.output`, and update `report`."""
    if job.output.is_dir() or job.output.suffix.lower() not in VIDEO_OUTPUT_SUFFIXES:
        suffixes = ", ".join(VIDEO_OUTPUT_SUFFIXES)
        raise InputError(f"{job.output} must be a file ending in {suffixes}")
    job.check_output(job.output)
    try:
        with ExitStack() as stack:
            _write_video(job, report, stack)
    except av.FFmpegError as error:
        raise InputError(f"cannot write {job.output}: {error.strerror}") from error
