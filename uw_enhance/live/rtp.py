"""RTP packets (RFC 3550) to H.264 (RFC 6184) or H.265 (RFC 7798) access units.

FFmpeg's RTP demuxer does not suit a pilot: it holds each frame until the next one starts, does not
report loss, needs the codec in advance, and also binds the next port, which `--output` often uses.
"""

import struct
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from uw_enhance.live.source import Gap

START_CODE = b"\0\0\0\1"
_HEADER = struct.Struct("!BBHII")
_STATIC_PAYLOAD_TYPES, _RTCP_PAYLOAD_TYPES = range(35), range(72, 80)
_SEQUENCE_MODULUS, _MAX_DROPOUT, _MAX_MISORDER = 1 << 16, 3000, 100  # from RFC 3550, A.1
_REORDER_TIMEOUT_S = 0.02  # how long later packets wait for a missing one
_SENDER_TIMEOUT_S = 0.25  # without a packet from the current sender, before another replaces it
_MAX_CONCEALED_GAP_S = 0.5
_MAX_ACCESS_UNIT_BYTES = 16 << 20
_H264_AGGREGATE, _H264_FRAGMENT, _HEVC_AGGREGATE, _HEVC_FRAGMENT = 24, 28, 48, 49
_H264_TYPES = {1, 5, 6, 7, 8, 9, 12, _H264_AGGREGATE, _H264_FRAGMENT}
_H264_PROFILES = {66, 77, 88, 100, 110, 122, 244}
_HEVC_TYPES = {*range(10), *range(16, 22), *range(32, 41), _HEVC_AGGREGATE, _HEVC_FRAGMENT}
_H264_SPS, _HEVC_VPS_HEADER, _HEVC_SPS_HEADER = 7, b"\x40\x01", b"\x42\x01"


class RtpPacket(NamedTuple):
    payload_type: int
    has_marker: bool
    sequence: int
    timestamp: int
    ssrc: int
    payload: bytes
    arrival_s: float


class AccessUnit(NamedTuple):
    """The Annex B `data` of one frame, the arrival time of its last packet, and what is missing."""

    data: bytes
    arrival_s: float
    gap: Gap


def parse_packet(datagram: bytes, arrival_s: float) -> RtpPacket | None:
    """Return the RTP packet in `datagram`; None if it is RTCP or not RTP version 2."""
    if len(datagram) <= _HEADER.size:
        return None
    flags, marker_and_type, sequence, timestamp, ssrc = _HEADER.unpack_from(datagram)
    payload_type = marker_and_type & 0x7F
    if flags >> 6 != 2 or payload_type in _RTCP_PAYLOAD_TYPES:
        return None
    start = _HEADER.size + 4 * (flags & 0x0F)
    if flags & 0x10:  # a header extension
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4])
    end = len(datagram) - (datagram[-1] if flags & 0x20 else 0)  # padding
    payload, has_marker = datagram[start : max(start, end)], marker_and_type > 0x7F
    return RtpPacket(payload_type, has_marker, sequence, timestamp, ssrc, payload, arrival_s)


def _split_aggregate(data: bytes) -> Iterator[bytes]:
    offset = 0
    while offset + 2 < len(data):
        end = offset + 2 + int.from_bytes(data[offset : offset + 2])
        yield data[offset + 2 : end]
        offset = end


def has_nal_unit(packet: RtpPacket) -> bool:
    """Return whether `packet` starts as a packet of H.264 or H.265 does."""
    if len(payload := packet.payload) < 2 or packet.payload_type in _STATIC_PAYLOAD_TYPES:
        return False
    is_hevc = payload[0] >> 1 in _HEVC_TYPES and not payload[0] & 1 and 0 < payload[1] < 8
    return is_hevc or payload[0] & 0x9F in _H264_TYPES


def detect_codec(payload: bytes) -> str | None:
    """Return `h264` or `hevc` if `payload` has that codec's first parameter set; otherwise None."""
    if len(payload) < 4:
        return None
    units = _split_aggregate(payload[1:]) if payload[0] & 0x9F == _H264_AGGREGATE else [payload]
    if any(len(u) > 3 and u[0] & 0x9F == _H264_SPS and u[1] in _H264_PROFILES for u in units):
        return "h264"
    units = _split_aggregate(payload[2:]) if payload[0] >> 1 == _HEVC_AGGREGATE else [payload]
    return "hevc" if any(u[:2] in (_HEVC_VPS_HEADER, _HEVC_SPS_HEADER) for u in units) else None


class ReorderBuffer:
    """Outputs one sender's packets in order. Only the packets after a missing one are delayed.

    Another SSRC or a discontinuous sequence number is another sender. It replaces the current one
    when that has stopped, so a restart is followed, and two senders on one port are not mixed.
    """

    def __init__(self) -> None:
        self._ssrc: int | None = None
        self._next_sequence, self._last_arrival_s = 0, 0.0
        self._gap = Gap.RESTART  # before the next packet that is output
        self._pending: dict[int, RtpPacket] = {}  # by sequence number, in order of arrival
        self._other_packets: deque[RtpPacket] = deque(maxlen=_MAX_DROPOUT)

    def add_packet(self, packet: RtpPacket) -> None:
        """Store `packet`, unless it is a duplicate or is too late."""
        distance = self._get_distance(packet.sequence)
        if packet.ssrc == self._ssrc and distance < _MAX_DROPOUT:
            if distance and packet.arrival_s - self._last_arrival_s > _MAX_CONCEALED_GAP_S:
                self._gap |= Gap.RESTART
            self._pending[packet.sequence], self._last_arrival_s = packet, packet.arrival_s
            self._other_packets.clear()
        elif packet.ssrc != self._ssrc or distance < _SEQUENCE_MODULUS - _MAX_MISORDER:
            self._other_packets.append(packet)

    def pop_packets(self, now_s: float) -> Iterator[tuple[RtpPacket, Gap]]:
        """Yield each packet that is due at the time `now_s`, with the gap before it."""
        is_stopped = self._ssrc is None or now_s - self._last_arrival_s > _SENDER_TIMEOUT_S
        if self._other_packets and is_stopped:
            packets = list(self._other_packets)
            self._ssrc, self._next_sequence = packets[0].ssrc, packets[0].sequence
            self._gap, self._pending = Gap.RESTART, {}
            for item in packets:
                self.add_packet(item)
        while self._pending:
            if packet := self._pending.pop(self._next_sequence, None):
                gap, self._gap = self._gap, Gap.NONE
                self._next_sequence = (packet.sequence + 1) % _SEQUENCE_MODULUS
                yield packet, gap
            elif now_s - next(iter(self._pending.values())).arrival_s >= _REORDER_TIMEOUT_S:
                self._next_sequence = min(self._pending, key=self._get_distance)
                self._gap |= Gap.LOSS
            else:
                return

    def _get_distance(self, sequence: int) -> int:
        return (sequence - self._next_sequence) % _SEQUENCE_MODULUS


class Depacketizer:
    """Assembles the ordered packets of `codec`, which is `h264` or `hevc`, into access units."""

    def __init__(self, codec: str) -> None:
        self.codec = codec
        self._data, self._gap = bytearray(), Gap.NONE
        self._timestamp, self._arrival_s = 0, 0.0
        self._is_in_fragment = False  # whether `_data` ends with a NAL unit that can be continued

    def add_packet(self, packet: RtpPacket, gap: Gap) -> Iterator[AccessUnit]:
        """Yield the access units that `packet`, which follows `gap`, completes.

        A NAL unit with a missing fragment is truncated there, so that its start is still decoded.
        """
        if Gap.RESTART in gap or len(self._data) > _MAX_ACCESS_UNIT_BYTES:
            self._data, gap = bytearray(), gap | Gap.RESTART
        if gap:
            self._gap, self._is_in_fragment = self._gap | gap, False
        if self._data and packet.timestamp != self._timestamp:  # its marker is missing
            yield self._pop_access_unit()
            self._gap = gap
        self._timestamp, self._arrival_s = packet.timestamp, packet.arrival_s
        if len(packet.payload) > 1:
            self._append_payload(packet.payload)
        if self._data and packet.has_marker:
            yield self._pop_access_unit()

    def _pop_access_unit(self) -> AccessUnit:
        unit = AccessUnit(bytes(self._data), self._arrival_s, self._gap)
        self._data, self._gap, self._is_in_fragment = bytearray(), Gap.NONE, False
        return unit

    def _append_payload(self, payload: bytes) -> None:
        is_h264 = self.codec == "h264"
        header_size, unit_type = (1, payload[0] & 0x1F) if is_h264 else (2, payload[0] >> 1)
        body = payload[header_size:]
        if unit_type != (_H264_FRAGMENT if is_h264 else _HEVC_FRAGMENT):
            is_aggregate = unit_type == (_H264_AGGREGATE if is_h264 else _HEVC_AGGREGATE)
            for unit in _split_aggregate(body) if is_aggregate else [payload]:
                self._data += START_CODE + unit
        elif body and body[0] & 0x80:  # the first fragment, whose own header has the unit's type
            if is_h264:
                header = [payload[0] & 0xE0 | body[0] & 0x1F]
            else:
                header = [payload[0] & 0x81 | (body[0] & 0x3F) << 1, payload[1]]
            self._data += START_CODE + bytes(header) + body[1:]
            self._is_in_fragment = True
        elif self._is_in_fragment:
            self._data += body[1:]
