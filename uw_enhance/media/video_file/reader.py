"""`VideoReader`: the frames of a video file and the packets of its other streams."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.format import Flags

from uw_enhance.errors import InputError
from uw_enhance.frame import check_frame_size
from uw_enhance.media.video_file.timestamps import (
    FrameRetimer,
    PacketClock,
    get_time_s,
    to_fraction,
)

# A frame of the video stream, or a packet of another stream.
type VideoItem = av.VideoFrame | av.Packet[Any]

_TOLERANCE_S = 1e-6
_MAX_INTERLEAVE_S = 5.0  # how much later than the video a file may store the other streams
_MAX_LEADING_FRAME_COUNT = 3  # the B-frames before the first key frame of an open GOP
_MAX_GROUP_SIZE = 1000  # packets from one key frame to the next


def open_input(path: Path) -> InputContainer:
    """Open the media file `path`. Raises `InputError` if FFmpeg cannot read it."""
    try:
        # FFmpeg would parse a relative path that contains a colon as a URL.
        return av.open(str(path.absolute()))
    except av.FFmpegError as error:
        reason = error.strerror
        if isinstance(error, av.InvalidDataError) and _is_quicktime(path):
            reason = "its index is missing or corrupt, as when a recording is interrupted"
        raise InputError(f"{path} is not a readable video ({reason})") from error


def _is_quicktime(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).endswith(b"ftyp")


class VideoReader:
    """Decodes the main video stream of `path`, and reports corrupt parts to `on_error`.

    Times in seconds count from the start of the video stream, on a clock that never restarts.

    Attributes:
        rate: The frame rate in Hz.
        time_base: The unit of the frames' timestamps in seconds.
        origin_s: The timestamp of the start of the video stream, in seconds.
        has_arbitrary_clock: Whether the format's clock may start at and jump to any value.
    """

    def __init__(self, path: Path, on_error: Callable[[str], None] = lambda error: None) -> None:
        self.path, self._on_error, self.container = path, on_error, open_input(path)
        stream = self.container.streams.best("video") or next(
            iter(self.container.streams.video), None
        )
        if not isinstance(stream, av.VideoStream):
            raise InputError(f"{path} has no video stream")
        if stream.codec_context is None:
            raise InputError(f"{path} has a video codec that is not supported")
        self.stream, decoder = stream, stream.codec_context
        check_frame_size(max(1, decoder.width), max(1, decoder.height))
        decoder.thread_type = "SLICE"  # frame threading would hide which packet caused an error
        self.rate = to_fraction(stream.guessed_rate or stream.average_rate or Fraction(30))
        self.time_base = to_fraction(stream.time_base)
        self.origin_s = float((stream.start_time or 0) * self.time_base)
        flags = Flags.ts_discont.value | Flags.no_timestamps.value
        self.has_arbitrary_clock = bool(self.container.format.flags & flags)
        self._is_avi = self.container.format.name == "avi"
        self._first_frame_s: float | None = None
        self._restart_reading()

    def close(self) -> None:
        self.container.close()

    def measure_duration_s(self) -> float:
        """Return the duration, from the header if that is reliable and else from every packet."""
        if (duration_s := self._get_stated_duration_s()) and self.origin_s < 1:
            return duration_s
        with closing(VideoReader(self.path)) as reader:
            deque(reader._packets, maxlen=0)
            return max(0, reader._clock.end_s - self.origin_s)

    def list_warnings(self) -> list[str]:
        """Describe each irregularity so far that is not an error in the file."""
        warnings = [
            f"its clock jumps at {time_s - self.origin_s:.1f} s, where the output has no gap"
            for time_s in self._clock.discontinuities_s
        ]
        if (self._first_frame_s or 0) * self.rate > _MAX_LEADING_FRAME_COUNT:
            duration = f"{self._first_frame_s:.1f} s"
            warnings.insert(0, f"its first {duration} have no key frame, so cannot be decoded")
        return warnings

    def get_frame_time_s(self, frame: av.VideoFrame) -> float:
        return float((frame.pts or 0) * self.time_base) - self.origin_s

    def read_frames(
        self, start_s: float = 0, end_s: float = math.inf
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield the frames of `read_items`, each after its time in seconds."""
        for item in self.read_items(start_s, end_s):
            if isinstance(item, av.VideoFrame):
                yield self.get_frame_time_s(item), item

    def read_items(self, start_s: float = 0, end_s: float = math.inf) -> Iterator[VideoItem]:
        """Yield the frames and the other streams' packets from `start_s` until before `end_s`.

        Frames have strictly increasing timestamps. Another call needs a later `start_s`.
        """
        min_s, max_s = start_s - _TOLERANCE_S if start_s else -math.inf, end_s - _TOLERANCE_S
        packets, is_video_complete = self._seek(start_s) if start_s else self._packets, False
        frame_duration = max(1, round(1 / (self.rate * self.time_base)))
        retimer = FrameRetimer(frame_duration, self.stream.codec_context.has_b_frames)
        for packet in chain(packets, [None]):
            time_s = get_time_s(packet) - self.origin_s if packet is not None else math.inf
            if packet is not None and packet.stream_index != self.stream.index:
                if min_s <= time_s < max_s:
                    yield packet
            elif not is_video_complete:
                if packet is not None:
                    retimer.inspect_packet(packet.pts or 0)
                frames = self._decode_packet(packet, min_s, max_s)
                for frame in retimer.retime_frames(frames, is_last=packet is None):
                    frame_s = self.get_frame_time_s(frame)
                    if not start_s and self._first_frame_s is None:
                        self._first_frame_s = frame_s
                    if not (is_video_complete := frame_s >= max_s) and frame_s >= min_s:
                        yield frame
            if is_video_complete and time_s > end_s + _MAX_INTERLEAVE_S:
                return

    def _restart_reading(self) -> None:
        self._clock = PacketClock(float(1 / self.rate), allows_gaps=not self.has_arbitrary_clock)
        self._packets = self._read_packets()

    def _seek(self, start_s: float) -> "Iterator[av.Packet[Any]]":
        """Yield the packets from the last key frame before `start_s`, without decoding any."""
        # After a seek, FFmpeg miscounts the empty frames that pad an AVI file to a finer time base.
        is_padded = self._is_avi and self.rate * self.time_base != 1
        if not self.has_arbitrary_clock and not is_padded:
            with suppress(av.FFmpegError):  # a file that cannot seek is read forward
                self.container.seek(
                    round((self.origin_s + start_s) / self.time_base), stream=self.stream
                )
                self._restart_reading()
        self.stream.codec_context.flush_buffers()
        group: deque[av.Packet[Any]] = deque(maxlen=_MAX_GROUP_SIZE)
        for packet in self._packets:
            if packet.stream_index != self.stream.index:
                yield packet
                continue
            is_after_start = get_time_s(packet) - self.origin_s > start_s + _TOLERANCE_S
            if packet.is_keyframe and not is_after_start:
                group.clear()
            group.append(packet)
            if is_after_start:
                break
        yield from chain(group, self._packets)  # `chain` keeps `_packets` open for the next call

    def _read_packets(self) -> "Iterator[av.Packet[Any]]":
        packet_count, end_s = 0, -math.inf
        try:
            for packet in self.container.demux():
                if packet.size:
                    if self._is_avi:  # FFmpeg's guesses of its presentation times are uneven
                        packet.pts = None
                    self._clock.adjust_packet(packet)
                    packet_count += packet.stream_index == self.stream.index
                    duration_s = (packet.duration or 0) * float(packet.time_base)
                    end_s = max(end_s, get_time_s(packet) + duration_s)
                    yield packet
        except av.FFmpegError as error:
            self._on_error(f"{self.path} is corrupt after {packet_count} frames ({error.strerror})")
        else:
            if packet_count not in (0, self.stream.frames):
                self._check_duration(end_s)

    def _get_stated_duration_s(self) -> float:
        """Return the duration in the file's header; 0 if it has none."""
        if self._is_avi:  # FFmpeg scales its duration by the file's size
            return float(self.stream.frames * self.time_base)
        is_stated = self.container.duration_estimation_method == "stream"
        return (self.container.duration or 0) / av.time_base if is_stated else 0

    def _check_duration(self, end_s: float) -> None:
        """Report truncation if `end_s`, the last packet's end, is before the stated duration."""
        duration_s = self._get_stated_duration_s()
        length_s = end_s - (self.container.start_time or 0) / av.time_base
        # Some containers have no frame count, and all of them round the duration.
        tolerance_s = 2 / self.rate if self.stream.frames else 1
        # A writer may count the duration from the first timestamp, or from zero.
        if length_s < duration_s - tolerance_s and abs(end_s - duration_s) > tolerance_s:
            self._on_error(f"{self.path} is truncated at {length_s:.1f} s of {duration_s:.1f} s")

    def _decode_packet(
        self, packet: "av.Packet[Any] | None", min_s: float, max_s: float
    ) -> list[av.VideoFrame]:
        """Decode `packet`, or flush for None. Report corrupt frames from `min_s` until `max_s`."""
        try:
            frames = self.stream.decode(packet)
            times_s = [self.get_frame_time_s(frame) for frame in frames if frame.is_corrupt]
        except av.FFmpegError:
            frames, times_s = [], [] if packet is None else [get_time_s(packet) - self.origin_s]
        for time_s in times_s:
            if min_s <= time_s < max_s:
                self._on_error(f"{self.path}: the frame at {time_s:.3f} s is corrupt")
        return frames
