import re
from itertools import product
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from cameras import decode_video_packets, encode_planes, encode_video_packets

from uw_enhance import InputError
from uw_enhance.media.encodings import MessageDecoder, get_video_codec
from uw_enhance.media.video_codec import VideoDecoder, VideoEncoder
from uw_enhance.quality.metrics import compute_psnr

each_codec = pytest.mark.parametrize("codec", ["h264", "hevc"])


def decode_indices(decoder, packets, pan):
    """Return the tags of the frames of `packets`. Each frame must show `pan[tag]`."""
    indices = []
    for index, _, data in packets:
        for frame, tag in decoder.decode_packet(data, index):
            scores = [compute_psnr(frame.to_ndarray(format="rgb24"), rgb) for rgb in pan]
            assert (np.argmax(scores), max(scores) > 30) == (tag, True)
            indices.append(tag)
    return indices


@each_codec
def test_decoder_joins_at_a_keyframe_and_adds_no_delay(codec, pan):
    decoder, packets = VideoDecoder(codec), encode_video_packets(pan, codec)
    outputs = [decode_indices(decoder, [packet], pan) for packet in packets[2:]]
    assert outputs == [[], [], *([index] for index in range(4, 12))]


@each_codec
def test_reordered_frames_keep_their_own_tags(codec, pan):
    decoder, packets = VideoDecoder(codec), encode_video_packets(pan, codec, "bframes=2:b-adapt=0")
    assert [packet[0] for packet in packets] != list(range(12))
    indices = decode_indices(decoder, packets, pan)
    assert indices + [tag for _, tag in decoder.flush()] == list(range(12))


@each_codec
def test_delay_ends_when_the_camera_disables_b_frames(codec, pan):
    decoder, packets = VideoDecoder(codec), encode_video_packets(pan, codec, "bframes=2:b-adapt=0")
    indices = decode_indices(decoder, packets + encode_video_packets(pan, codec), pan)
    assert indices == 2 * list(range(12))


@each_codec
def test_decoder_resumes_at_the_keyframe_after_a_loss(codec, pan):
    decoder, packets = VideoDecoder(codec), encode_video_packets(pan, codec)
    assert decode_indices(decoder, packets[:5], pan) == [0, 1, 2, 3, 4]
    decoder.resynchronize()
    assert decode_indices(decoder, packets[6:], pan) == [8, 9, 10, 11]


@pytest.mark.parametrize("index", [4, 5])
@pytest.mark.parametrize(  # FFmpeg decodes a truncated H.265 slice without an error
    ("codec", "corruption"),
    [*product(["h264", "hevc"], ["empty", "text", "header"]), ("h264", "truncated")],
)
def test_corrupt_packet_is_reported_and_the_stream_continues(codec, index, corruption, pan):
    decoder, packets = VideoDecoder(codec), encode_video_packets(pan, codec)
    data = packets[index][2]
    slice_offset = data.rindex(b"\0\0\1") + 5
    corrupt = {
        "empty": b"",
        "text": b"no video",
        "header": data[:slice_offset] + b"\0\0\3\0\0\3\0\1" + data[slice_offset:],
        "truncated": data[: (slice_offset + len(data)) // 2],
    }[corruption]
    decode_indices(decoder, packets[:index], pan)
    with pytest.raises(InputError, match="corrupt"):
        decoder.decode_packet(corrupt, index)
    assert decode_indices(decoder, packets[index + 1 :], pan) == [8, 9, 10, 11]


@each_codec
def test_parameter_sets_may_be_separate_packets(codec, pan):
    packets = [
        (index, is_keyframe, b"\0\0\1" + unit)
        for index, is_keyframe, data in encode_video_packets(pan, codec)
        for unit in data.split(b"\0\0\1")[1:]
    ]
    assert decode_indices(VideoDecoder(codec), packets, pan) == list(range(12))


def test_decoder_joins_a_stream_with_intra_refresh(pan):
    packets = encode_video_packets(pan, "h264", "bframes=0:intra-refresh=1:ref=1")
    assert not any(re.search(b"\0\0\1\x65", data) for _, _, data in packets[1:])  # no IDR frame
    assert decode_indices(VideoDecoder("h264"), packets[1:], pan)[-3:] == [9, 10, 11]


@each_codec
def test_encoder_output_decodes_from_any_keyframe(codec, pan):
    encoder = VideoEncoder(codec)
    packets = [encoder.encode_frame(rgb, index / 30, index == 5) for index, rgb in enumerate(pan)]
    assert [packet.frame_index for packet in packets if packet.is_keyframe] == [0, 5]
    frames = decode_video_packets([packet.data for packet in packets[5:]], codec)
    assert min(map(compute_psnr, frames, pan[5:])) > 28
    assert np.abs(frames[0].mean((0, 1)) - pan[5].mean((0, 1))).max() < 2


def test_encoder_follows_size_changes_and_pads_odd_sizes(scene):
    encoder, inputs = VideoEncoder(), [scene, scene[:51, :33], scene[:2, :2, 0]]
    frames = decode_video_packets([encoder.encode_frame(rgb, 0).data for rgb in inputs])
    assert [frame.shape[:2] for frame in frames] == [(240, 320), (52, 34), (16, 16)]


@pytest.mark.parametrize("rate_hz", [5, 30, 60])
def test_bit_rate_and_keyframe_period_do_not_depend_on_frame_rate(rate_hz):
    encoder, random = VideoEncoder("h264", 400_000), np.random.default_rng(0)
    packets = [
        encoder.encode_frame(random.integers(0, 255, (120, 160), np.uint8), index / rate_hz)
        for index in range(6 * rate_hz)
    ][2 * rate_hz :]
    assert 320_000 < sum(8 * len(packet.data) for packet in packets) / 4 < 440_000
    assert sum(packet.is_keyframe for packet in packets) == 4


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((name, "h264") for name in ("H264", "h.264", "libx264", "h264_nvenc", "rgb8; h264")),
        *((name, "hevc") for name in ("h265", "libx265", "hevc_vaapi", "hevc;nv12;bgr8;bgr8")),
        *((name, None) for name in ("jpeg", "vp9", "av1", "zstd", "rgb8; png compressed bgr8")),
    ],
)
def test_codec_names_are_recognized(name, codec):
    assert get_video_codec(SimpleNamespace(format=name)) == codec


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le"])
def test_untagged_ffmpeg_packet_is_bt601_at_720p(pixel_format):
    rgb = np.full((720, 64, 3), (30, 160, 200), np.uint8)
    ((_, _, data),) = encode_video_packets([rgb], pixel_format=pixel_format)
    (frame,) = MessageDecoder().read_frames(SimpleNamespace(encoding="libx264", pts=0, data=data))
    assert np.abs(255 * frame.decode_pixels().compute_thumbnail(1) - rgb[0, 0]).max() < 3


def test_bayer_mosaic_in_the_luma_plane_is_demosaiced(scene):
    rgb = cv2.GaussianBlur(scene, (0, 0), 2)
    mosaic = encode_planes(rgb, "bayer_grbg8")[0][0]
    limited_range = np.dstack([(mosaic.astype(float) - 16) * 255 / 219] * 3).clip(0, 255)
    ((_, _, data),) = encode_video_packets([limited_range.round().astype("u1")])
    message = SimpleNamespace(encoding="h264;yuv420p;bayer_grbg8;bayer_grbg8", pts=0, data=data)
    (frame,) = MessageDecoder().read_frames(message)
    assert compute_psnr(frame.decode_pixels().pixels, rgb) > 30
