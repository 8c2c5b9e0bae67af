"""A UDP port that receives RTP or MPEG-TS. The content of the datagrams determines which."""

import errno
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress

import av

from uw_enhance.errors import InputError
from uw_enhance.live import rtp
from uw_enhance.live.address import Endpoint
from uw_enhance.live.decoders import AnnexBDecoder
from uw_enhance.live.demuxer import NO_PROBING_OPTIONS, demux_packets
from uw_enhance.live.sdp import SessionDescription
from uw_enhance.live.source import Gap, Packet, Source
from uw_enhance.live.status import Status
from uw_enhance.media.encodings import UnsupportedFormatError

_RECEIVE_BUFFER_BYTES, _MAX_DATAGRAM_BYTES = 4 << 20, 1 << 16
_POLL_PERIOD_S, _IDLE_TIMEOUT_S = 0.02, 2.0
_TS_PACKET_BYTES, _TS_SYNC_BYTE = 188, b"G"
_TS_IDLE_TIMEOUT_S, _TS_VIDEO_TIMEOUT_S = 0.5, 2.0
# Each PES packet is one frame, so FFmpeg's parser would only add a frame of delay.
_TS_OPTIONS = {"fflags": "+noparse", "max_packet_size": str(16 << 20), **NO_PROBING_OPTIONS}
_PARAMETER_SETS_TIMEOUT_S = 12.0  # a BlueROV2 may send them only every ten seconds
_MAX_UNKNOWN_EXCESS = 30  # of unrecognized datagrams over recognized ones


def _open_socket(endpoint: Endpoint) -> socket.socket:
    """Bind a UDP socket to `endpoint`, and join its group if it is a multicast address."""
    receiver = socket.socket(endpoint.family, socket.SOCK_DGRAM)
    try:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        if endpoint.ip.is_multicast:  # on a unicast port, a second program would take the packets
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            request = endpoint.ip.packed + bytes(4)  # on the default interface
            if endpoint.family == socket.AF_INET:
                receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
            else:
                receiver.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
        receiver.bind(endpoint)
    except OSError as error:
        receiver.close()
        reason = {
            errno.EADDRINUSE: "the port is in use, for example by QGroundControl",
            errno.EADDRNOTAVAIL: "expected an address of this machine or 0.0.0.0, not the sender's",
        }.get(error.errno or 0, error.strerror)
        raise InputError(f"cannot receive on UDP {endpoint}: {reason}") from error
    receiver.settimeout(_POLL_PERIOD_S)
    return receiver


def _is_transport_stream(data: bytes) -> bool:
    """Return whether `data` has MPEG-TS packets. FFmpeg does not align them to its datagrams."""
    is_aligned = len(data) % _TS_PACKET_BYTES == 0 and data.startswith(_TS_SYNC_BYTE)
    return is_aligned or any(
        data[offset::_TS_PACKET_BYTES].startswith(5 * _TS_SYNC_BYTE)
        for offset in range(_TS_PACKET_BYTES)
    )


class _TransportStreamFile:
    """The file from which FFmpeg reads `data`, and then the datagrams that `receive` returns.

    It ends if the datagrams stop, or if `deadline_s` passes because they have no video.
    """

    def __init__(self, data: bytes, receive: Callable[[], bytes], stop: threading.Event) -> None:
        self._receive, self._stop, self._data = receive, stop, self._strip_rtp_header(data)
        self.deadline_s, self.has_ended = time.monotonic() + _TS_VIDEO_TIMEOUT_S, False

    def read(self, size: int) -> bytes:
        deadline_s = min(self.deadline_s, time.monotonic() + _TS_IDLE_TIMEOUT_S)
        while not self._data and not self.has_ended:
            self.has_ended = self._stop.is_set() or time.monotonic() > deadline_s
            self._data = b"" if self.has_ended else self._strip_rtp_header(self._receive())
        data, self._data = self._data[:size], self._data[size:]
        return data

    @staticmethod
    def _strip_rtp_header(datagram: bytes) -> bytes:
        packet = rtp.parse_packet(datagram, 0)
        if packet and len(packet.payload) % _TS_PACKET_BYTES == 0:
            return packet.payload if packet.payload.startswith(_TS_SYNC_BYTE) else datagram
        return datagram


class UdpSource(Source):
    """Receives the stream of `description`: H.264 or H.265 in RTP, or MPEG-TS, bare or in RTP."""

    def __init__(self, description: SessionDescription, status: Status) -> None:
        super().__init__(f"UDP {description.endpoint}", status)
        self.endpoint, self._socket = description.endpoint, _open_socket(description.endpoint)
        self._reorder_buffer, self._last_datagram_s = rtp.ReorderBuffer(), time.monotonic()
        self._depacketizer: rtp.Depacketizer | None = None
        self._unknown_excess, self._stream_start_s = 0, 0.0
        if description.codec:
            self._select_codec(description.codec, description.parameter_sets)

    def read_packets(self, stop: threading.Event) -> Generator[Packet]:
        while not stop.is_set():
            datagram, now_s = self._receive_datagram(), time.monotonic()
            packet = rtp.parse_packet(datagram, now_s)
            if packet and rtp.has_nal_unit(packet):
                self._unknown_excess = max(0, self._unknown_excess - 1)
                self._reorder_buffer.add_packet(packet)
            elif datagram and _is_transport_stream(packet.payload if packet else datagram):
                yield from self._read_transport_stream(datagram, stop)
            elif datagram:
                if packet:  # it has a sequence number, so discarding it would look like loss
                    self._reorder_buffer.add_packet(packet._replace(payload=b""))
                self._count_unknown_datagram(packet.payload_type if packet else None)
            for item in self._reorder_buffer.pop_packets(now_s):
                yield from self._depacketize(*item)

    def close(self) -> None:
        self._socket.close()

    def _receive_datagram(self) -> bytes:
        """Return the next datagram, or no bytes after a short timeout."""
        try:
            datagram = self._socket.recv(_MAX_DATAGRAM_BYTES)
        except TimeoutError:
            if time.monotonic() - self._last_datagram_s > _IDLE_TIMEOUT_S:
                text = "check that the vehicle sends to this address and that no firewall blocks it"
                self._status.report_no_input(f"no packets on {self.name}: {text}")
            return b""
        self._last_datagram_s = time.monotonic()
        return datagram

    def _count_unknown_datagram(self, payload_type: int | None) -> None:
        self._unknown_excess += 1
        if self._unknown_excess > _MAX_UNKNOWN_EXCESS:
            self._unknown_excess = 0
            content = "data" if payload_type is None else f"RTP (payload type {payload_type})"
            expected = "H.264 or H.265 in RTP, or MPEG-TS"
            raise UnsupportedFormatError(f"unsupported {content} on {self.name}: send {expected}")

    def _select_codec(self, codec: str, parameter_sets: bytes = b"") -> None:
        self._depacketizer = rtp.Depacketizer(codec)
        self._decoder = AnnexBDecoder(codec, parameter_sets)

    def _depacketize(self, packet: rtp.RtpPacket, gap: Gap) -> Iterator[Packet]:
        codec = rtp.detect_codec(packet.payload)
        if codec and (not self._depacketizer or codec != self._depacketizer.codec):
            self._select_codec(codec)
        if not self._depacketizer:
            self._wait_for_parameter_sets(packet, gap)
            return
        for unit in self._depacketizer.add_packet(packet, gap):
            yield Packet(self._decoder, *unit)

    def _wait_for_parameter_sets(self, packet: rtp.RtpPacket, gap: Gap) -> None:
        if Gap.RESTART in gap:
            self._stream_start_s = packet.arrival_s
        if packet.arrival_s - self._stream_start_s < _PARAMETER_SETS_TIMEOUT_S:
            text = f"waiting for the video's parameter sets on {self.name}"
            self._status.report_no_input(text, is_logged=False)
        else:
            cause = "the codec is not H.264 or H.265, or the sender must repeat them"
            self._status.report_no_input(f"no parameter sets on {self.name}: {cause}")

    def _read_transport_stream(self, datagram: bytes, stop: threading.Event) -> Iterator[Packet]:
        file = _TransportStreamFile(datagram, self._receive_datagram, stop)
        with (
            suppress(av.FFmpegError),
            av.open(file, "r", "mpegts", container_options=_TS_OPTIONS) as container,
        ):
            if not container.streams:  # the stream stopped before its program map
                return
            for packet in demux_packets(container, self.name):
                if file.has_ended:  # FFmpeg outputs the frame that it held, which is old
                    return
                file.deadline_s = time.monotonic() + _TS_VIDEO_TIMEOUT_S
                yield packet
