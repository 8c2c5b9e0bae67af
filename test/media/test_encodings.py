import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from cameras import (
    BAYER_ENCODINGS,
    MONO_ENCODINGS,
    RGB_ENCODINGS,
    YUV_ENCODINGS,
    encode_image_fields,
    encode_planes,
)
from hypothesis import example, given
from hypothesis import strategies as st

from uw_enhance import InputError
from uw_enhance.frame import PixelFormat
from uw_enhance.media.encodings import decode_message, describe_size_mismatch
from uw_enhance.quality.metrics import compute_psnr

even_sizes = st.integers(2, 20).map(lambda half: 2 * half)


@pytest.mark.parametrize(
    "encoding", RGB_ENCODINGS + MONO_ENCODINGS + BAYER_ENCODINGS + YUV_ENCODINGS
)
@given(
    even_sizes, even_sizes, st.integers(0, 7), st.booleans(), st.tuples(*[st.integers(0, 255)] * 3)
)
def test_every_encoding_decodes_to_the_same_colors(
    encoding, height, width, padding, big_endian, color
):
    rgb = np.full((height, width, 3), color, np.uint8)
    if encoding in RGB_ENCODINGS + MONO_ENCODINGS:
        rgb ^= np.random.default_rng(padding).integers(0, 256, rgb.shape, np.uint8)
    message = encode_image_fields(rgb, encoding, padding, big_endian)
    pixels = decode_message(message, 16).convert(PixelFormat())
    assert describe_size_mismatch(message) is None
    message.data = np.append(message.data, message.data[:height])
    assert f"step {message.step}" in describe_size_mismatch(message)
    expected = rgb[..., 1] if encoding in MONO_ENCODINGS else rgb
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).max() <= (2 if encoding in YUV_ENCODINGS else 0)


@pytest.mark.parametrize("encoding", RGB_ENCODINGS + BAYER_ENCODINGS + YUV_ENCODINGS)
def test_enhancement_is_consistent_across_encodings(encoding, lite, scene):
    blurred = cv2.GaussianBlur(scene, (0, 0), 2)
    result = lite.stream().process_frame(
        decode_message(encode_image_fields(blurred, encoding, 4, True)), 0, PixelFormat()
    )
    assert compute_psnr(result.image, lite(blurred).image) > 33


def test_decode_applies_byte_order():
    message = encode_image_fields(np.zeros((1, 1, 3), "u1"), "mono16", big_endian=True)
    message.data = bytes([1, 2])
    assert decode_message(message).pixels[0, 0] == 258


@given(
    st.sampled_from(
        [
            *RGB_ENCODINGS,
            *MONO_ENCODINGS,
            *BAYER_ENCODINGS,
            *YUV_ENCODINGS,
            "",
            "32FC1",
            "rgb9",
            "8",
        ]
    ),
    *[st.integers(0, 9)] * 2,
    st.integers(0, 80),
    st.integers(0, 800),
)
@example("bayer_rggb8", 1, 1, 1, 1)
def test_any_message_is_decoded_or_rejected(encoding, height, width, step, size):
    fields = {"height": height, "width": width, "step": step, "is_bigendian": 0}
    try:
        frame = decode_message(SimpleNamespace(encoding=encoding, data=bytes(size), **fields))
    except InputError:
        return
    assert frame.pixels.shape[:2] == (height, width)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"data": b"123"}, "short"),
        ({"step": 5}, "step"),
        ({"width": 0}, "empty"),
        ({"encoding": "hsv8"}, "unknown encoding 'hsv8'"),
        ({"encoding": "16UC1"}, "depth"),
        ({"width": 8001, "height": 8000}, "64 megapixels"),
    ],
)
def test_malformed_image_error_reports_the_cause(scene, overrides, cause):
    with pytest.raises(InputError, match=cause):
        decode_message(SimpleNamespace(**vars(encode_image_fields(scene, "rgb8")) | overrides))


@pytest.mark.parametrize(
    ("name", "suffix", "stored"),
    [
        ("jpeg", ".jpg", "bgr8"),
        ("png", ".png", "bgra8"),
        ("rgb8; jpeg compressed bgr8", ".jpg", "bgr8"),
        ("rgb8; png compressed rgb8", ".png", "rgb8"),
        ("bgr16; png compressed bgr16", ".png", "bgr16"),
        ("bgr8; tiff compressed bgr8", ".tiff", "bgr8"),
        ("bayer_grbg8; png compressed ", ".png", "bayer_grbg8"),
        ("mono8; jpeg compressed mono8", ".jpg", "mono8"),
        # The other strings that compressed_image_transport writes, with what it stores for each.
        ("rgba8; jpeg compressed bgr8", ".jpg", "bgr8"),
        ("rgb16; jpeg compressed bgr8", ".jpg", "bgr8"),
        ("mono16; jpeg compressed mono8", ".jpg", "mono8"),
        ("yuv422; jpeg compressed mono8", ".jpg", "mono8"),
        ("bayer_rggb8; jpeg compressed mono8", ".jpg", "mono8"),
        ("bayer_rggb8; jpeg compressed bayer_rggb8", ".jpg", "bayer_rggb8"),
        ("rgba16; png compressed bgra16", ".png", "bgra16"),
        *((f"{name}; png compressed ", ".png", name) for name in ("8UC3", "bayer_bggr16")),
        *((f"{name}; tiff compressed ", ".tiff", name) for name in RGB_ENCODINGS),
        ("bayer_gbrg8; tiff compressed ", ".tiff", "bayer_gbrg8"),
    ],
)
def test_compressed_formats_are_decoded(scene, name, suffix, stored):
    scene = cv2.GaussianBlur(scene, (0, 0), 1)
    data = cv2.imencode(suffix, encode_planes(scene, stored)[0][0])[1]
    pixels = decode_message(SimpleNamespace(format=name, data=data)).convert(PixelFormat())
    assert compute_psnr(pixels, scene[..., 1] if stored == "mono8" else scene) > 30


def test_invalid_compressed_images_are_rejected(scene):
    jpeg, png = (cv2.imencode(suffix, scene)[1].tobytes() for suffix in (".jpg", ".png"))
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + png[24:29]
    oversized_png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    for name, data, cause in [
        ("jpeg", b"", "corrupt"),
        ("jpeg", jpeg[: len(jpeg) // 2], "corrupt"),
        ("png", oversized_png, "64 megapixels"),
        ("16UC1; compressedDepth png", png, "depth"),
    ]:
        with pytest.raises(InputError, match=cause):
            decode_message(SimpleNamespace(format=name, data=data))


@pytest.mark.parametrize("bit_depth", [0, 12])
def test_12_bit_values_in_16_bit_encoding_are_scaled(bit_depth, scene):
    message = encode_image_fields(scene, "rgb16")
    message.data = (scene.astype("u2") * 16).tobytes()
    assert compute_psnr(decode_message(message, bit_depth).convert(PixelFormat()), scene) > 45
