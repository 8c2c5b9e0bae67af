"""The stage that decodes and enhances a source's packets."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

import cv2

from uw_enhance.enhancer import Enhancer
from uw_enhance.errors import InputError
from uw_enhance.frame import ImageArray, PixelFormat
from uw_enhance.live.dropping_queue import FRAME_MAX_WAIT_S, DroppingQueue
from uw_enhance.live.options import LiveOptions
from uw_enhance.live.source import Gap, InputFrame, Packet, Source
from uw_enhance.live.status import SIGNAL_TIMEOUT_S, Status
from uw_enhance.media.bit_depth import BitDepthDetector
from uw_enhance.media.encodings import UnsupportedFormatError
from uw_enhance.options import ModelOptions
from uw_enhance.runtime.devices import get_default_thread_count
from uw_enhance.stream import Result, Stream

_RGB8 = PixelFormat()
_PACKET_MAX_WAIT_S = 1.5  # dropping a packet loses the frames until the next keyframe
_MAX_FRAME_INTERVAL_S = 0.2  # between processed frames, however long the backlog is
_POLL_PERIOD_S, _RECONNECT_DELAY_S = 0.1, 0.25
_OVERLOAD_TEXT = "processing is too slow: lower the video's size, or select a faster model"


class LiveFrame(NamedTuple):
    """One frame before and after enhancement, each as H×W×3 RGB or H×W mono uint8.

    Attributes:
        result: The enhancer's result; None if inference failed, and `enhanced` is `raw`.
        arrival_s: The monotonic time at which the frame's data arrived.
        time_s: The frame's monotonic display time, which unlike `arrival_s` is in display order.
    """

    raw: ImageArray
    enhanced: ImageArray
    result: Result | None
    arrival_s: float
    time_s: float

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.arrival_s

    @property
    def is_recent(self) -> bool:
        """Whether the frame may be shown as live."""
        return self.age_s < SIGNAL_TIMEOUT_S


def open_stream(options: LiveOptions) -> Stream:
    """Load and warm up the model of `options`. Raises `InputError` if it cannot be used."""
    thread_count = options.threads or get_default_thread_count()
    cv2.setNumThreads(thread_count)
    enhancer = Enhancer(
        options.model, options.device, resolution=options.resolution, threads=thread_count
    )
    return enhancer.stream(background=not enhancer.weights.settings.is_real_time)


class Pipeline:
    """Passes each enhanced frame to `consumers`, which must not block.

    Run `read_source` and `process_packets` on a thread each. Both return when `stop` is set, and
    raise `UnsupportedFormatError` only before the first frame.

    Attributes:
        options: The current options. `set_options` changes them.
        stream: The stream of the current model.
        latest_frame: The last frame that was processed.
    """

    def __init__(self, options: LiveOptions, status: Status, stop: threading.Event) -> None:
        self.options, self.stream = options, open_stream(options)
        self.consumers: list[Callable[[LiveFrame], None]] = []
        self.latest_frame: LiveFrame | None = None
        self._status, self._stop = status, stop
        self._packets = DroppingQueue[Packet](_PACKET_MAX_WAIT_S)
        self._detector, self._next_due_s = BitDepthDetector(), 0.0
        self._options_lock = threading.Lock()

    def set_options(self, overrides: Mapping[str, object]) -> None:
        """Apply `overrides` from the next frame, or raise and change nothing.

        A change of a `ModelOptions` field blocks until the new model is loaded. Only one thread at
        a time may make such a change.
        """
        if overrides.keys() & ModelOptions.get_specs():
            self.stream = open_stream(self.options.apply_overrides(overrides))
        with self._options_lock:
            self.options = self.options.apply_overrides(overrides)

    def read_source(self, source: Source) -> None:
        """Queue the packets of `source`, and reconnect whenever it is lost."""
        while not self._stop.is_set():
            try:
                with closing(source.read_packets(self._stop)) as packets:
                    for packet in packets:
                        if self._stop.is_set():
                            return
                        self._packets.put(packet)
            except (InputError, OSError) as error:
                self._raise_if_fatal(error)
                self._status.report_no_input(str(error))
                self._stop.wait(_RECONNECT_DELAY_S)

    def process_packets(self, name: str) -> None:
        """Decode every queued packet of the source `name`, and enhance the recent frames."""
        stream = self.stream
        while not self._stop.is_set():
            packet, has_dropped = self._packets.get(_POLL_PERIOD_S)
            if stream is not self.stream:
                stream.close()
                stream = self.stream
            if packet is None:
                continue
            if has_dropped:
                packet = packet._replace(gap=packet.gap | Gap.RESTART)
                self._status.report_warning("overload", _OVERLOAD_TEXT)
            try:
                self._process_packet(packet, stream, name)
            except Exception as error:  # one frame must not end the video
                self._raise_if_fatal(error)
                self._status.report_warning("corrupt", f"skipped a frame: {error}")
        stream.close()

    def _raise_if_fatal(self, error: Exception) -> None:
        if isinstance(error, UnsupportedFormatError) and self.latest_frame is None:
            raise error

    def _process_packet(self, packet: Packet, stream: Stream, name: str) -> None:
        frames = packet.decoder.decode_packet(packet)
        if packet.decoder.is_waiting_for_keyframe:
            self._status.report_no_input(f"waiting for a keyframe from {name}", is_logged=False)
        if not frames or self._should_drop(packet):
            return
        self.latest_frame = frame = self._enhance_frame(frames[-1], packet.arrival_s, stream)
        self._next_due_s = time.monotonic() + _MAX_FRAME_INTERVAL_S
        for consumer in self.consumers:
            consumer(frame)
        height, width = frame.raw.shape[:2]
        self._status.report_frame(f"receiving {width}×{height} from {name}")
        if not frame.is_recent:
            self._status.report_warning("overload", _OVERLOAD_TEXT)
        if frames[-1].is_damaged:
            text = "packets were lost: parts of the image may be old until the next keyframe"
            self._status.report_warning("loss", text)

    def _should_drop(self, packet: Packet) -> bool:
        now_s = time.monotonic()
        age_s, is_due = now_s - packet.arrival_s, now_s > self._next_due_s
        is_outdated = len(self._packets) > 0 and age_s > FRAME_MAX_WAIT_S
        return age_s > SIGNAL_TIMEOUT_S or (is_outdated and not is_due)

    def _enhance_frame(self, source: InputFrame, time_s: float, stream: Stream) -> LiveFrame:
        options = stream.options = self.options
        if options.bit_depth != self._detector.bit_depth:
            self._detector = BitDepthDetector(options.bit_depth)
        frame = source.decode_pixels(self._detector)
        if self._detector.warning:
            self._status.report_warning("bit_depth", self._detector.warning)
        raw = frame.pixels if frame.pixel_format == _RGB8 else frame.convert(_RGB8)
        try:
            result = stream.process_frame(frame, round(time_s * 1e9), _RGB8)
        except Exception as error:  # backends raise their own types, as when GPU memory runs out
            text = f"inference failed, so the image is not enhanced: {error}"
            self._status.report_warning("inference", text)
            return LiveFrame(raw, raw, None, source.arrival_s, time_s)
        return LiveFrame(raw, result.image, result, source.arrival_s, time_s)
