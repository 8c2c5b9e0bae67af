"""Reordering, depacketization and error concealment, without sockets or real time."""

import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest
from cameras import encode_video_packets
from hypothesis import given
from hypothesis import strategies as st
from live.harness import compute_best_psnr, keep_last_unit

from uw_enhance.live import rtp
from uw_enhance.live.decoders import AnnexBDecoder
from uw_enhance.live.dropping_queue import DroppingQueue
from uw_enhance.live.source import Gap, Packet

each_codec = pytest.mark.parametrize("codec", ["h264", "hevc"])


def packetize(access_units, codec):
    """Return FFmpeg's datagrams for `access_units`. The sequence numbers wrap around."""
    datagrams, options = [], {"rtpflags": "skip_rtcp", "seq": "65530"}
    file = SimpleNamespace(write=datagrams.append)
    with av.open(file, "w", "rtp", options, buffer_size=600) as container:
        stream = container.add_mux_stream(codec, width=160, height=120)
        for index, data in enumerate(access_units):
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.pts = stream, Fraction(1, 30), index
            packet.dts = index
            container.mux(packet)
    return datagrams


def assemble_units(datagrams, codec, interval_s=0.002):
    buffer, depacketizer, units = rtp.ReorderBuffer(), rtp.Depacketizer(codec), []
    for index, datagram in enumerate(datagrams):
        if packet := rtp.parse_packet(datagram, index * interval_s):
            buffer.add_packet(packet)
        for item in buffer.pop_packets(index * interval_s):
            units += depacketizer.add_packet(*item)
    return units


def decode_units(units, codec):
    decoder = AnnexBDecoder(codec)
    return [decoder.decode_packet(Packet(decoder, *unit)) for unit in units]


def split_units(data):
    return [unit.rstrip(b"\0") for unit in data.split(b"\0\0\1")[1:]]


def encode_units(frames, codec="h264", parameters="bframes=0"):
    return [data for _, _, data in encode_video_packets(frames, codec, parameters)]


def set_ssrc(datagram, ssrc):
    return datagram[:8] + struct.pack("!I", ssrc) + datagram[12:]


@each_codec
def test_units_are_complete_at_their_marker_despite_reordering_and_duplicates(codec, pan):
    expected = encode_units(pan, codec)
    datagrams = packetize(expected, codec)
    assert rtp.detect_codec(datagrams[0][12:]) == codec
    assert {rtp.detect_codec(datagram[12:]) for datagram in datagrams} == {codec, None}
    assert all(rtp.has_nal_unit(rtp.parse_packet(datagram, 0)) for datagram in datagrams)
    datagrams[4:9] = [datagrams[index] for index in (6, 4, 4, 8, 5, 7, 2)]
    units = assemble_units(datagrams, codec)
    assert [split_units(unit.data) for unit in units] == list(map(split_units, expected))
    assert [unit.gap for unit in units] == [Gap.RESTART] + 11 * [Gap.NONE]


def test_csrc_extension_and_padding_are_removed_and_rtcp_is_ignored():
    header = struct.pack("!BBHII", 0xB1, 0x80 | 96, 1, 2, 3) + b"csrc" + b"\xbe\xde\0\1four"
    assert rtp.parse_packet(header + b"payload\0\0\3", 0)[:6] == (96, True, 1, 2, 3, b"payload")
    assert rtp.parse_packet(b"\x80\xc8" + bytes(26), 0) is None


def test_second_sender_is_ignored_until_the_first_stops(pan):
    first, second = encode_units(pan), encode_units(pan[::-1])
    others = [set_ssrc(datagram, 7) for datagram in packetize(second, "h264")]
    mixed = [item for datagram in packetize(first, "h264") for item in (others[9], datagram)]
    units = assemble_units([*mixed[1:], *others, *200 * [b""]], "h264")
    assert [split_units(unit.data) for unit in units] == list(map(split_units, first + second))
    assert units[12].gap is Gap.RESTART


@pytest.mark.parametrize(("idle_count", "expected"), [(0, Gap.LOSS), (400, Gap.LOSS | Gap.RESTART)])
def test_long_outage_is_not_concealed(idle_count, expected, pan):
    datagrams = packetize(encode_units(pan), "h264")
    units = assemble_units([*datagrams[:30], *idle_count * [b""], *datagrams[33:]], "h264")
    assert {unit.gap for unit in units[1:]} == {Gap.NONE, expected}


@each_codec
def test_lost_fragment_is_concealed_or_skipped_until_the_next_keyframe(codec, pan):
    datagrams = packetize(encode_units(pan, codec), codec)
    markers = [index for index, datagram in enumerate(datagrams) if datagram[1] & 0x80]
    del datagrams[markers[3] + 4]  # in the keyframe at index 4
    outputs = decode_units(assemble_units(datagrams, codec), codec)
    damaged = [[True]] if codec == "h264" else [[]]
    flags = [[frame.is_damaged for frame in frames] for frames in outputs]
    assert flags == 4 * [[False]] + 4 * damaged + 4 * [[False]]
    assert compute_best_psnr(outputs[-1][0].decode_pixels(None).pixels, pan[-1:]) > 30


def test_late_join_waits_for_the_parameter_sets(pan):
    units = encode_units(pan)
    units[:8] = map(keep_last_unit, units[:8])
    outputs = decode_units([(data, 0, Gap.NONE) for data in units], "h264")
    assert list(map(len, outputs)) == 8 * [0] + 4 * [1]


@each_codec
@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 9), st.binary(max_size=12))))
def test_arbitrary_payloads_raise_nothing(codec, items):
    datagrams = [
        struct.pack("!BBHII", 0x80 | flags & 0x31, flags, sequence, 0, 0) + payload
        for flags, sequence, payload in items
    ]
    assert all(rtp.detect_codec(payload) in (None, "h264", "hevc") for *_, payload in items)
    assert all(unit.data.startswith(rtp.START_CODE) for unit in assemble_units(datagrams, codec))


@pytest.mark.parametrize(("max_wait_s", "expected"), [(0, (3, True)), (60, (1, False))])
def test_queue_drops_expired_items_but_keeps_the_newest(max_wait_s, expected):
    queue = DroppingQueue(max_wait_s)
    assert queue.get() == (None, False)
    for item in (1, 2, 3):
        queue.put(item)
    assert queue.get() == expected
