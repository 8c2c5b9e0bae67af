"""Repair of timestamps that are missing, restart, repeat or are out of order."""

import math
from bisect import insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
from av.rational import AVRational

_MIN_RESTART_S, _MIN_JUMP_S = 0.25, 10.0
_JITTER_FRAME_COUNT, _MAX_REORDERED_FRAME_COUNT = 3, 16  # the second is the limit of H.264


def to_fraction(value: AVRational | Fraction) -> Fraction:
    return Fraction(value.numerator, value.denominator)


def get_time_s(packet: "av.Packet[Any]") -> float:
    """Return the presentation time of `packet`, after `PacketClock.adjust_packet`."""
    return (packet.pts or 0) * float(packet.time_base)


@dataclass
class _StreamClock:
    offset_s: float
    last_s: float = -math.inf  # the latest decoding time, with its offset
    next_pts: int = 0  # for a packet that has no timestamp


class PacketClock:
    """Puts the packets of a file on one continuous clock, and keeps its streams synchronized.

    Args:
        frame_duration_s: The nominal duration of a video frame.
        allows_gaps: Whether a long jump forward is a pause. In a transport stream it is not: it is
            another recording's clock.

    Attributes:
        end_s: The end time of the latest audio or video packet.
        discontinuities_s: The times at which the file's clock jumped.
    """

    def __init__(self, frame_duration_s: float, allows_gaps: bool) -> None:
        self._frame_duration_s, self._offset_s = frame_duration_s, 0.0
        self._max_jitter_s = max(_MIN_RESTART_S, _JITTER_FRAME_COUNT * frame_duration_s)
        self._max_gap_s = math.inf if allows_gaps else max(_MIN_JUMP_S, 10 * frame_duration_s)
        self._streams: dict[int, _StreamClock] = {}
        self.end_s = -math.inf
        self.discontinuities_s: list[float] = []

    def adjust_packet(self, packet: "av.Packet[Any]") -> None:
        """Give the file's next `packet` a presentation time, and move it to the common clock."""
        clock = self._streams.setdefault(packet.stream_index, _StreamClock(self._offset_s))
        unit_s, stream_type = float(packet.time_base), packet.stream and packet.stream.type
        default_duration = round(self._frame_duration_s / unit_s) if stream_type == "video" else 0
        duration = packet.duration or default_duration
        if packet.pts is None:
            packet.pts = packet.dts = clock.next_pts if packet.dts is None else packet.dts
        clock.next_pts = packet.pts + duration
        is_continuous = stream_type in ("audio", "video")
        if not is_continuous:  # a sparse stream cannot show where the clock jumped
            clock.offset_s = self._offset_s
        elif packet.dts is not None:
            self._update_offset(clock, packet.dts * unit_s, packet.pts * unit_s)
        offset = round(clock.offset_s / unit_s)
        packet.pts += offset
        packet.dts = None if packet.dts is None else packet.dts + offset
        if is_continuous:
            self.end_s = max(self.end_s, (packet.pts + duration) * unit_s)

    def _update_offset(self, clock: _StreamClock, dts_s: float, pts_s: float) -> None:
        max_s = self.end_s + self._max_gap_s if math.isfinite(self.end_s) else math.inf
        # Another stream may have passed the same discontinuity already.
        for offset_s, jitter_s in ((clock.offset_s, 0), (self._offset_s, self._max_jitter_s)):
            if clock.last_s - jitter_s <= dts_s + offset_s <= max_s:
                break
        else:
            offset_s = self._offset_s = self.end_s - pts_s
            self.discontinuities_s.append(self.end_s)
        clock.offset_s, clock.last_s = offset_s, dts_s + offset_s


class FrameRetimer:
    """Gives decoded frames strictly increasing timestamps.

    A decoder returns frames in display order. Where a file has only decoding times, as AVI and raw
    H.264 do, the timestamps are right but are on the wrong frames, so they are sorted.

    Args:
        frame_duration: The nominal duration of a frame, in the unit of its timestamp.
        has_b_frames: Whether the decoder reorders frames.
    """

    def __init__(self, frame_duration: int, has_b_frames: bool) -> None:
        self._frame_duration = frame_duration
        self._window_size = _MAX_REORDERED_FRAME_COUNT if has_b_frames else _JITTER_FRAME_COUNT
        self._frames: deque[av.VideoFrame] = deque()
        self._sorted_pts: list[int] = []
        self._last_pts: int | None = None
        self._last_packet_pts = -math.inf

    def inspect_packet(self, pts: int) -> None:
        """Take note of the `pts` of the next packet to decode."""
        if pts < self._last_packet_pts:  # the file has presentation times, so fewer frames wait
            self._window_size = _JITTER_FRAME_COUNT
        self._last_packet_pts = pts

    def retime_frames(
        self, frames: list[av.VideoFrame], is_last: bool = False
    ) -> Iterator[av.VideoFrame]:
        """Queue the next decoded `frames`, and yield those whose timestamp is now certain."""
        for frame in frames:
            self._frames.append(frame)
            previous_pts = self._sorted_pts[-1] if self._sorted_pts else 0
            insort(self._sorted_pts, previous_pts if frame.pts is None else frame.pts)
        while len(self._frames) > (0 if is_last else self._window_size):
            frame, pts, last_pts = self._frames.popleft(), self._sorted_pts[0], self._last_pts
            if last_pts is not None and pts <= last_pts:
                # Repeated timestamps are spread over the time until the next later one.
                steps = (
                    (later_pts - last_pts) // (index + 1)
                    for index, later_pts in enumerate(self._sorted_pts)
                    if later_pts > last_pts
                )
                pts = last_pts + max(
                    1, min(self._frame_duration, next(steps, self._frame_duration))
                )
            del self._sorted_pts[0]
            frame.pts = self._last_pts = pts
            yield frame
