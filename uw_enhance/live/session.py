"""`Session`: the parts of `uw-enhance live`, their threads and their lifetime."""

import queue
import re
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from socket import socket
from typing import Any

from uw_enhance.errors import InputError
from uw_enhance.live.access import AccessPolicy, open_listener
from uw_enhance.live.address import Endpoint, parse_udp_url, redact_url
from uw_enhance.live.container_source import RtspSource, V4l2Source
from uw_enhance.live.file_source import FileSource
from uw_enhance.live.options import DEFAULT_HOST, DEFAULT_PORT, LiveOptions
from uw_enhance.live.pipeline import Pipeline
from uw_enhance.live.sdp import SessionDescription, read_sdp
from uw_enhance.live.server import Server
from uw_enhance.live.sink import Recorder, StreamSink, VideoSink
from uw_enhance.live.source import Source
from uw_enhance.live.status import Status
from uw_enhance.live.udp_source import UdpSource

_INPUT_FORMS = "udp://, rtp://, rtsp://, ros:TOPIC, an SDP file, a V4L2 device or a video file"
_READER_JOIN_TIMEOUT_S = 1.0  # FFmpeg may be blocked in a read that cannot be interrupted


def open_source(address: str, status: Status) -> Source:
    """Open the input `address`, which is any but a ROS topic. Raises `InputError`."""
    scheme, separator, location = address.partition("://")
    if separator and scheme.lower() in ("udp", "rtp"):
        return UdpSource(SessionDescription(parse_udp_url(address, "0.0.0.0")), status)
    if separator and scheme.lower() in ("rtsp", "rtsps"):
        return RtspSource(f"{scheme.lower()}://{location}", status)
    path = Path(address)
    if not re.match(r"\w+://", address):
        if path.is_char_device():
            return V4l2Source(address, status)
        if path.is_file() and path.suffix.lower() == ".sdp":
            return UdpSource(read_sdp(path), status)
        if path.is_file():
            return FileSource(path, status)
    raise InputError(f"cannot open {redact_url(address)}: expected {_INPUT_FORMS}")


def _check_feedback(input_endpoint: Endpoint, output: Endpoint) -> None:
    is_local = output.ip.is_loopback or output.ip.is_unspecified
    is_same_host = output.host == input_endpoint.host or (
        is_local and input_endpoint.ip.is_unspecified
    )
    if is_same_host and output.port == input_endpoint.port:
        raise InputError(f"--output would send to the input, UDP {output}: choose another port")


class Session:
    """Starts on construction, and runs until `close`.

    Args:
        create_source: Opens the input, given the session's status.
        options: The initial options.
        log: Called with each new message for the terminal, from any thread.
        host: The address of the page.
        port: The TCP port of the page; 0 selects a free one.
        output: An `rtp://` or `udp://` URL to send H.264 to.
        record: A new file to record to.

    Attributes:
        urls: The URLs of the page.

    Raises:
        InputError: An address, a port, the model or the recording cannot be used.
    """

    def __init__(
        self,
        create_source: Callable[[Status], Source],
        options: LiveOptions,
        log: Callable[[str], None],
        *,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        output: str | None = None,
        record: Path | None = None,
    ) -> None:
        self.status, self._stop = Status(log), threading.Event()
        self._errors = queue.SimpleQueue[Exception]()
        with ExitStack() as stack:
            listener, policy = stack.enter_context(open_listener(host, port)), AccessPolicy(host)
            self.urls = policy.list_urls(Endpoint(*listener.getsockname()[:2]))
            sender = self._recorder = None
            if output is not None:
                sender = stack.enter_context(closing(StreamSink(output, self.status)))
            if record is not None:
                self._recorder = stack.enter_context(closing(Recorder(record, self.status)))
            self.pipeline = Pipeline(options, self.status, self._stop)
            self._source = source = stack.enter_context(closing(create_source(self.status)))
            if sender and isinstance(source, UdpSource):
                _check_feedback(source.endpoint, sender.endpoint)
            self._start_threads(stack, listener, policy, [s for s in (sender, self._recorder) if s])
            self._resources = stack.pop_all()

    def wait_for_error(self, timeout_s: float | None = None) -> None:
        """Raise the first exception that ends a thread. Raises `queue.Empty` after `timeout_s`."""
        raise self._errors.get(timeout=timeout_s)

    def close(self) -> None:
        """Stop the threads, finish the recording, and release the ports."""
        self._resources.close()

    def _start_threads(
        self, stack: ExitStack, listener: socket, policy: AccessPolicy, sinks: list[VideoSink]
    ) -> None:
        def start_thread(
            function: Callable[..., None], *arguments: object, join_timeout_s: float | None = None
        ) -> None:
            def run_function() -> None:
                try:
                    function(*arguments)
                except Exception as error:
                    self._errors.put(error)

            thread = threading.Thread(target=run_function, name=function.__name__, daemon=True)
            thread.start()
            stack.callback(thread.join, join_timeout_s)
            stack.callback(self._stop.set)

        pipeline, server = self.pipeline, Server(self.pipeline, policy, self._get_status)
        pipeline.consumers += [server.submit_frame, *(sink.submit_frame for sink in sinks)]
        for sink in sinks:
            start_thread(sink.write_frames, lambda: pipeline.options, self._stop)
        start_thread(server.serve_requests, listener, self._stop)
        start_thread(pipeline.process_packets, self._source.name)
        start_thread(pipeline.read_source, self._source, join_timeout_s=_READER_JOIN_TIMEOUT_S)

    def _get_status(self) -> dict[str, Any]:
        frame, enhancer = self.pipeline.latest_frame, self.pipeline.stream.enhancer
        return {
            "input": self._source.name,
            "input_message": self.status.input_message,
            "has_signal": frame is not None and frame.is_recent,
            "is_recording": self._recorder is not None and self._recorder.is_recording,
            "device": enhancer.device,
            "warnings": self.status.list_warnings(),
        }
