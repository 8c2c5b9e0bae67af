"""The inputs that FFmpeg opens: an RTSP server and a V4L2 device."""

import threading
import time
from abc import abstractmethod
from collections.abc import Generator
from contextlib import suppress

import av
from av.container import InputContainer

from uw_enhance.errors import InputError
from uw_enhance.live.address import quote_credentials, redact_url
from uw_enhance.live.decoders import AnnexBDecoder
from uw_enhance.live.demuxer import NO_PROBING_OPTIONS, demux_packets
from uw_enhance.live.source import Packet, Source
from uw_enhance.live.status import Status

_OPEN_TIMEOUT_S, _READ_TIMEOUT_S = 5.0, 2.0
_RTSP_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP is the fallback
    "allowed_media_types": "video",
    "max_delay": "20000",  # in microseconds: how long UDP packets wait for a missing one
    "buffer_size": str(4 << 20),
    **NO_PROBING_OPTIONS,
}
# Over USB 2, uncompressed video reaches 30 Hz only at small sizes, so it comes last.
_V4L2_FORMATS = ("mjpeg", "h264")
_REASONS: dict[type[av.FFmpegError], str] = {
    av.error.ExitError: "the connection timed out",
    av.error.EOFError: "the connection was closed",
    av.error.HTTPUnauthorizedError: "the user name or the password is missing or wrong",
    av.error.HTTPNotFoundError: "the server has no stream at this path",
}


def _describe_error(error: av.FFmpegError) -> str:
    """Return the cause of `error`. Its own text has the URL, and so the password."""
    return _REASONS.get(type(error), str(error.strerror))


class _ContainerSource(Source):
    """Opens the container at `address` at once, and again for each later `read_packets`."""

    def __init__(self, address: str, status: Status) -> None:
        super().__init__(redact_url(address), status)
        self._address = address
        self._container: InputContainer | None = self._connect()

    @abstractmethod
    def _open_container(self) -> InputContainer: ...

    def read_packets(self, stop: threading.Event) -> Generator[Packet]:
        container, self._container = self._container or self._connect(), None
        try:
            yield from demux_packets(container, self.name)
        except av.FFmpegError as error:
            raise InputError(f"lost {self.name}: {_describe_error(error)}") from None
        finally:
            with suppress(av.FFmpegError):
                container.close()
        raise InputError(f"lost {self.name}: the stream ended")

    def close(self) -> None:
        if self._container:
            self._container.close()

    def _connect(self) -> InputContainer:
        try:
            return self._open_container()
        except av.FFmpegError as error:
            raise InputError(f"cannot open {self.name}: {_describe_error(error)}") from None


class RtspSource(_ContainerSource):
    """An `rtsp://` or `rtsps://` URL."""

    def read_packets(self, stop: threading.Event) -> Generator[Packet]:
        # FFmpeg's parser outputs an access unit when the next one starts, or at a timeout. Its
        # data therefore arrived when the previous one was output.
        previous_s = None
        for packet in super().read_packets(stop):
            if isinstance(packet.decoder, AnnexBDecoder):
                packet = packet._replace(arrival_s=previous_s or packet.arrival_s)
                previous_s = time.monotonic()
            yield packet

    def _open_container(self) -> InputContainer:
        url, timeouts_s = quote_credentials(self._address), (_OPEN_TIMEOUT_S, _READ_TIMEOUT_S)
        return av.open(url, "r", container_options=_RTSP_OPTIONS, timeout=timeouts_s)


class V4l2Source(_ContainerSource):
    """A device such as `/dev/video0`, at the size and the frame rate that it is set to."""

    def _open_container(self) -> InputContainer:
        for name in _V4L2_FORMATS:
            with suppress(av.FFmpegError):
                options = {"input_format": name, **NO_PROBING_OPTIONS}
                return av.open(self._address, "r", "v4l2", container_options=options)
        return av.open(self._address, "r", "v4l2", container_options=NO_PROBING_OPTIONS)
