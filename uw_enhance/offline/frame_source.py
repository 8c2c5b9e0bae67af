"""The frames of one camera, from a video or a bag, in the time range of a job."""

from collections.abc import Generator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from uw_enhance.errors import InferenceError, InputError
from uw_enhance.frame import Frame, PixelFormat
from uw_enhance.media.bags.camera_reader import CameraReader
from uw_enhance.media.video import convert_to_rgb, rotate_upright
from uw_enhance.media.video_file.reader import VideoReader
from uw_enhance.offline.job import Job, Report
from uw_enhance.stream import Result, Stream


class SequenceFrame(NamedTuple):
    """A decoded frame."""

    frame_index: int  # in the time range
    frame: Frame
    stamp_ns: int  # the capture time: from a message's header, or from the start of a video
    time_ns: int  # the time of recording


def check_no_topic(job: Job) -> None:
    if job.topic:
        raise InputError(f"--topic needs a bag, and {job.input} is not one")


def open_camera(job: Job, report: Report) -> CameraReader:
    return CameraReader(job.input, job.topic, job.bit_depth, report.add_error)


def read_bag_frames(job: Job, report: Report, camera: CameraReader) -> Generator[SequenceFrame]:
    """Yield one in `job.every` frames of `camera`."""
    for index, item in camera.read_frames(*job.get_time_range_ns(camera.start_ns), job.every):
        yield SequenceFrame(index, *item)
    warnings = [camera.detector.warning] if camera.detector.warning else []
    if count := camera.undecodable_count:
        warnings.append(f"{count} video packets are skipped: their keyframe is missing or corrupt")
    report.add_warnings(job.input, [f"{camera.topic}: {text}" for text in warnings])


def read_video_frames(job: Job, report: Report) -> Generator[SequenceFrame]:
    """Yield one in `job.every` frames of the video `job.input`, upright."""
    with closing(VideoReader(job.input, report.add_error)) as reader:
        frames = enumerate(reader.read_frames(job.start_s, job.end_s))
        for index, (time_s, frame) in islice(frames, 0, None, job.every):
            rgb = rotate_upright(convert_to_rgb(frame), frame)
            time_ns = round(time_s * 1e9)
            yield SequenceFrame(index, Frame.from_array(rgb), time_ns, time_ns)
        report.add_warnings(job.input, reader.list_warnings())


def enhance_frame(
    job: Job, report: Report, stream: Stream, item: SequenceFrame, pixel_format: PixelFormat
) -> Result | None:
    """Enhance `item` to `pixel_format`, and count it in `report`. Return None on an error."""
    try:
        result = stream.process_frame(item.frame, item.stamp_ns, pixel_format, False, item.time_ns)
    except InferenceError as error:
        report.add_error(
            f"{job.input}: the frame at {item.time_ns / 1e9:.3f} s is not enhanced: {error}"
        )
        return None
    report.frame_count += 1
    return result


def check_frame_count(job: Job, frame_count: int) -> None:
    """Raise `InputError` if `frame_count` is 0."""
    if not frame_count:
        raise InputError(f"{job.describe_input()} has no frame that can be enhanced")
