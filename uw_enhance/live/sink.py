"""The H.264 outputs: a network stream and a recording. Each encodes on its own thread."""

import os
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import OutputContainer

from uw_enhance.errors import InputError
from uw_enhance.frame import ImageArray
from uw_enhance.live.address import parse_udp_url, redact_url
from uw_enhance.live.dropping_queue import FRAME_MAX_WAIT_S, DroppingQueue
from uw_enhance.live.options import LiveOptions
from uw_enhance.live.pipeline import LiveFrame
from uw_enhance.live.status import Status
from uw_enhance.media.video_codec import VideoEncoder

_TIME_BASE = Fraction(1, 1000)
_LOST_FRAME_PERIOD_S, _SYNC_PERIOD_S = 0.1, 1.0
_RECORDING_MAX_WAIT_S = 1.0
_RECEIVER_DELAY_FRAMES = 3  # that a receiver's demuxer and decoder may hold
# FFmpeg's format, its options and the datagram size in bytes, by URL scheme.
_STREAM_FORMATS = {
    "rtp": ("rtp", {"payload_type": "96", "rtpflags": "skip_rtcp"}, 1400),
    "udp": ("mpegts", {"omit_video_pes_length": "0"}, 7 * 188),
}
# These containers need no index at their end, so a file is playable at any moment.
_FRAGMENTED = {"movflags": "empty_moov+default_base_moof+delay_moov", "frag_duration": "250000"}
_FILE_FORMATS = {
    ".mp4": ("mp4", _FRAGMENTED),
    ".mov": ("mov", _FRAGMENTED),
    ".mkv": ("matroska", {"cluster_time_limit": "250"}),
    ".ts": ("mpegts", {}),
}


def render_signal_lost(shape: tuple[int, ...]) -> ImageArray:
    """Return a uint8 RGB image of `shape` (H, W, ...) that says that the signal is lost."""
    height, width = shape[:2]
    image, text = np.full((height, width, 3), (110, 0, 0), np.uint8), "SIGNAL LOST"
    font, scale, thickness = cv2.FONT_HERSHEY_SIMPLEX, width / 400, max(1, width // 200)
    (text_width, text_height), _ = cv2.getTextSize(text, font, scale, thickness)
    origin = (width - text_width) // 2, (height + text_height) // 2
    cv2.putText(image, text, origin, font, scale, (255, 255, 255), thickness, cv2.LINE_AA)
    return image


class VideoSink(ABC):
    """Encodes the enhanced frames, and writes them to `container` with their real times.

    A player shows its last frame for as long as it receives no other. While the input is lost, the
    sink therefore writes frames that say so.
    """

    def __init__(self, container: OutputContainer, status: Status, max_wait_s: float) -> None:
        self._container, self._status = container, status
        self._frames = DroppingQueue[LiveFrame](max_wait_s)
        self._encoder = VideoEncoder()
        self._last_frame: LiveFrame | None = None
        self._origin_s, self._last_pts = 0.0, -1

    def submit_frame(self, frame: LiveFrame) -> None:
        """Queue `frame`, without blocking."""
        self._frames.put(frame)

    def write_frames(self, get_options: Callable[[], LiveOptions], stop: threading.Event) -> None:
        """Write the submitted frames until `stop` is set and none is queued."""
        while not stop.is_set() or len(self._frames):
            frame, has_dropped = self._frames.get(_LOST_FRAME_PERIOD_S)
            if has_dropped:
                self._report_dropped_frames()
            bit_rate = 1000 * get_options().video_bit_rate_kbps
            if bit_rate != self._encoder.bit_rate:
                self._encoder = VideoEncoder("h264", bit_rate)
            if frame and self._accepts_frame(frame):
                self._last_frame = frame
                self._write_image(frame.enhanced, frame.time_s)
            elif self._last_frame and not self._last_frame.is_recent:
                self._write_signal_lost()

    @abstractmethod
    def close(self) -> None:
        """Finish the output. No call of `write_frames` may be in progress."""

    def _accepts_frame(self, frame: LiveFrame) -> bool:
        return True

    def _report_dropped_frames(self) -> None:  # noqa: B027
        """Do nothing: in a live stream, a newer frame replaces a late one."""

    def _write_signal_lost(self) -> None:
        if self._last_frame:
            self._write_image(render_signal_lost(self._last_frame.raw.shape), time.monotonic())

    def _write_image(self, image: ImageArray, time_s: float) -> None:
        encoded = self._encoder.encode_frame(image, time_s)
        if not self._container.streams:
            self._container.add_mux_stream("h264", width=encoded.width, height=encoded.height)
            self._origin_s = time_s
        packet: av.Packet[Any] = av.Packet(encoded.data)
        self._last_pts = max(self._last_pts + 1, round((time_s - self._origin_s) / _TIME_BASE))
        packet.stream, packet.time_base = self._container.streams[0], _TIME_BASE
        packet.pts = packet.dts = self._last_pts
        packet.is_keyframe = encoded.is_keyframe
        self._container.mux(packet)


class StreamSink(VideoSink):
    """Sends RTP to an `rtp://HOST:PORT` URL, or MPEG-TS to a `udp://HOST:PORT` URL."""

    def __init__(self, url: str, status: Status) -> None:
        if (scheme := url.partition("://")[0].lower()) not in _STREAM_FORMATS:
            expected = "rtp://HOST:PORT or udp://HOST:PORT"
            raise InputError(f"--output cannot be {redact_url(url)}: expected {expected}")
        self.endpoint = parse_udp_url(url)
        self._socket = socket.socket(self.endpoint.family, socket.SOCK_DGRAM)
        if self.endpoint.ip.is_loopback:
            self._socket.bind((self.endpoint.host, 0))
        name, options, size = _STREAM_FORMATS[scheme]
        options = {"flush_packets": "1", **options}
        container = av.open(self, "w", name, container_options=options, buffer_size=size)
        super().__init__(container, status, FRAME_MAX_WAIT_S)

    def write(self, data: bytes) -> None:
        """Send one datagram. FFmpeg calls this, and would stop permanently after an exception."""
        try:
            self._socket.sendto(data, self.endpoint)
        except OSError as error:
            text = f"cannot send to {self.endpoint}: {error.strerror}"
            self._status.report_warning("output", text)

    def close(self) -> None:
        """Replace the receiver's last image, which would otherwise stay on its screen."""
        for _ in range(_RECEIVER_DELAY_FRAMES + 1):
            self._write_signal_lost()
        self._container.close()
        self._socket.close()

    def _accepts_frame(self, frame: LiveFrame) -> bool:
        return frame.is_recent


class Recorder(VideoSink):
    """Records to the new file `path`, whose suffix selects the container.

    Attributes:
        is_recording: Whether frames are being written. It is false after a write error.
    """

    def __init__(self, path: Path, status: Status) -> None:
        if path.suffix.lower() not in _FILE_FORMATS:
            raise InputError(f"cannot record to {path}: expected {', '.join(_FILE_FORMATS)}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb")
        except OSError as error:
            reason = "it exists, so choose another name" if path.exists() else error.strerror
            raise InputError(f"cannot record to {path}: {reason}") from error
        self._path, self._next_sync_s, self.is_recording = path, 0.0, False
        name, options = _FILE_FORMATS[path.suffix.lower()]
        options = {"flush_packets": "1", **options}
        container = av.open(self._file, "w", name, container_options=options)
        super().__init__(container, status, _RECORDING_MAX_WAIT_S)

    def write_frames(self, get_options: Callable[[], LiveOptions], stop: threading.Event) -> None:
        """Record until `stop` is set. A write error ends the recording, but not the session."""
        try:
            super().write_frames(get_options, stop)
        except (OSError, av.FFmpegError) as error:
            text = f"recording to {self._path} has stopped: {error.strerror}"
            self._status.report_warning("recording", text, is_permanent=True)
        self.is_recording = False

    def close(self) -> None:
        """Finish the file, or delete it if no frame arrived."""
        with suppress(OSError, av.FFmpegError), self._file:  # `write_frames` reports a full disk
            self._container.close()
        if self._last_pts < 0:
            self._path.unlink(missing_ok=True)

    def _report_dropped_frames(self) -> None:
        text = f"frames are missing in {self._path}: the disk or the encoder is too slow"
        self._status.report_warning("slow_recording", text)

    def _write_image(self, image: ImageArray, time_s: float) -> None:
        super()._write_image(image, time_s)
        self._file.flush()
        self.is_recording = True
        if time_s > self._next_sync_s:  # limits the loss at a power failure
            self._next_sync_s = time_s + _SYNC_PERIOD_S
            os.fdatasync(self._file)
