"""`FrameSampler`: evenly spaced segments of frames from a bag, a video or an image directory."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from uw_enhance.errors import InputError
from uw_enhance.frame import Frame, ImageArray
from uw_enhance.media.bags.camera_reader import CameraReader
from uw_enhance.media.bags.discovery import has_storage_files, is_media_directory
from uw_enhance.media.image_io import IMAGE_SUFFIXES, ImageSet, convert_to_rgb8, find_files
from uw_enhance.media.video import convert_to_rgb, rotate_upright
from uw_enhance.media.video_file.reader import VideoReader
from uw_enhance.options import DecodingOptions

# A video seek decodes from the previous key frame, so sequential decoding is faster below this.
_MIN_SEEK_DISTANCE_S = 5.0


class SampledFrame(NamedTuple):
    """One frame of a sample."""

    segment_index: int  # the segment index; the frames of a segment are consecutive
    name: str  # the image's relative path, or the time as text
    time_s: float  # from the start of the input; for independent images, the file index
    rgb: ImageArray  # H×W×3 uint8, upright


@dataclass
class FrameSampler:
    """An iterable of `segment_count` × `segment_length` frames, or of all if there are fewer.

    Attributes:
        path: A bag, a video, an image or an image directory.
        segment_count: The number of segments, at least 1.
        segment_length: The number of consecutive frames in each segment, at least 1.
        topic: The camera topic of a bag. If None, iteration sets it to the bag's only camera.
        rate_hz: The frame rate of an image directory. If None, each image is its own segment.
        bit_depth: The number of significant low bits in 16-bit input, 9 to 16; 0 detects it.
        start_s: The start of the time range to sample in a bag or a video, from its beginning.
        end_s: The end of that range.
        frame_count: The number of frames in the input, set when iteration starts.
        errors: An error message for each part of the input that was skipped.
    """

    path: Path
    segment_count: int
    segment_length: int
    topic: str | None = None
    rate_hz: float | None = None
    bit_depth: int = DecodingOptions.bit_depth
    start_s: float = 0
    end_s: float = math.inf
    frame_count: int = 0
    errors: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[SampledFrame]:
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist")
        if has_storage_files(self.path) and (self.topic or not is_media_directory(self.path)):
            frames = self._sample_bag()
        elif self.path.is_dir() or self.path.suffix.lower() in IMAGE_SUFFIXES:
            frames = self._sample_images()
        else:
            frames = self._sample_video()
        if (first_frame := next(frames, None)) is None:
            raise InputError(": ".join([f"{self.path} has no readable frames", *self.errors[:1]]))
        yield first_frame
        yield from frames

    def _record_error(self, text: str) -> None:
        if text not in self.errors:  # a video's corrupt part can be read more than once
            self.errors.append(text)

    def _plan_segments(self, extent: float) -> tuple[list[float], int]:
        """Return each segment's start in [0, `extent`), and the number of frames per segment."""
        if self.frame_count <= self.segment_count * self.segment_length:
            return [0.0], self.segment_count * self.segment_length
        return [
            segment / self.segment_count * extent for segment in range(self.segment_count)
        ], self.segment_length

    def _plan_time_range(self, duration_s: float) -> tuple[list[float], int]:
        """Return `_plan_segments` in seconds, for the selected part of `duration_s`."""
        offsets_s, length = self._plan_segments(max(0, min(duration_s, self.end_s) - self.start_s))
        return [self.start_s + offset_s for offset_s in offsets_s], length

    def _sample_images(self) -> Iterator[SampledFrame]:
        files = find_files(self.path) if self.path.is_dir() else [self.path]
        root, self.frame_count = self.path if self.path.is_dir() else self.path.parent, len(files)
        images = ImageSet(files, self.bit_depth)
        starts, length = self._plan_segments(self.frame_count)
        if not self.rate_hz:
            count = min(self.frame_count, self.segment_count * self.segment_length)
            starts, length = [segment * self.frame_count // count for segment in range(count)], 1
        for segment, start in enumerate(starts):
            for index in range(int(start), self.frame_count)[:length]:
                name, time_s = (
                    files[index].relative_to(root).as_posix(),
                    index / (self.rate_hz or 1),
                )
                try:
                    yield SampledFrame(segment, name, time_s, images.read_rgb(files[index]))
                except InputError as error:
                    self._record_error(str(error))

    def _sample_video(self) -> Iterator[SampledFrame]:
        with closing(VideoReader(self.path, self._record_error)) as reader:
            duration_s = reader.measure_duration_s()
            self.frame_count = reader.stream.frames or round(duration_s * reader.rate)
            starts_s, length = self._plan_time_range(duration_s)
            frames, time_s = reader.read_frames(self.start_s, self.end_s), self.start_s
            for segment, start_s in enumerate(starts_s):
                if start_s > time_s + _MIN_SEEK_DISTANCE_S:
                    frames = reader.read_frames(start_s, self.end_s)
                selected = (item for item in frames if item[0] >= start_s - 1e-6 or not segment)
                for time_s, frame in islice(selected, length):
                    pixels = rotate_upright(convert_to_rgb(frame), frame)
                    rgb = convert_to_rgb8(Frame.from_array(pixels))
                    yield SampledFrame(segment, f"{time_s:.2f} s", time_s, rgb)

    def _sample_bag(self) -> Iterator[SampledFrame]:
        camera = CameraReader(self.path, self.topic, self.bit_depth, self._record_error)
        self.topic, self.frame_count = camera.topic, camera.frame_count
        starts_s, length = self._plan_time_range((camera.end_ns + 1 - camera.start_ns) * 1e-9)
        starts_ns = [camera.start_ns + int(start_s * 1e9) for start_s in starts_s]
        for segment, item in camera.read_segments(starts_ns, length):
            if (time_s := (item.time_ns - camera.start_ns) * 1e-9) >= self.end_s:
                return
            rgb = convert_to_rgb8(item.frame)
            yield SampledFrame(segment, f"{time_s:.2f} s", time_s, rgb)
