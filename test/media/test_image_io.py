import subprocess
import sys

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from recordings import write_packed_tiff

from uw_enhance import InputError
from uw_enhance.media.image_io import ImageSet, read_image, read_rgb


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_rgb_applies_exif_orientation(orientation, suffix, scene, tmp_path):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(scene).save(path, exif=exif.tobytes())
    stored = Image.fromarray(read_image(path).pixels)
    assert stored.size == scene.shape[1::-1]
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    assert np.array_equal(read_rgb(path), ImageOps.exif_transpose(stored))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *((mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *((mode, {"transparency": 0}) for mode in ("1", "L", "P")),
        ("RGB", {"transparency": (0, 0, 0)}),
    ],
)
def test_png_color_types_match_libpng(mode, options, scene, tmp_path):
    path, pixels = tmp_path / "a.png", scene.copy()
    pixels[:10] = 0
    Image.fromarray(pixels).convert(mode).save(path, **options)
    image = read_image(path)
    values = image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])
    assert np.array_equal(values, imagecodecs.png_decode(path.read_bytes()))
    assert np.array_equal(read_rgb(path), cv2.imread(str(path))[..., ::-1])


def test_png_with_an_invalid_checksum_is_rejected(scene, tmp_path):
    data = bytearray(cv2.imencode(".png", scene)[1])
    data[-13] ^= 1  # the last byte of the last IDAT chunk's CRC
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match=r"a\.png is corrupt"):
        read_rgb(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_read_rgb_scales_by_bit_depth(bit_depth, suffix, scene, tmp_path):
    values = np.rint(scene / 255 * (2**bit_depth - 1)).astype(np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), values[..., ::-1])
    assert np.array_equal(read_rgb(tmp_path / f"a{suffix}", bit_depth), scene)


def test_read_rgb_needs_no_optional_codec(scene, tmp_path):
    paths = [tmp_path / f"a{suffix}" for suffix in (".jpg", ".png", ".tif")]
    for path in paths:
        Image.fromarray(scene).save(path)
    program = (
        "import pathlib, sys\n"
        "sys.modules |= dict.fromkeys(['av', 'imagecodecs', 'tifftools', 'rosbags', 'mcap'])\n"
        "from uw_enhance.media.image_io import IMAGE_SUFFIXES, decode_image, find_files, read_rgb\n"
        "for name in sys.argv[1:]:\n"
        "    assert read_rgb(pathlib.Path(name)).shape == (240, 320, 3)"
    )
    subprocess.run([sys.executable, "-c", program, *paths], check=True)


def scale_to_bits(rgb, bits):
    return np.rint(rgb / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_bit_depth_zero_detects_it(bits, scene, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), scale_to_bits(scene, bits)[..., ::-1])
    assert np.array_equal(read_rgb(tmp_path / "a.png", 0), scene)


@pytest.mark.parametrize(("bits", "is_packed"), [(12, True), (14, False)])
def test_tiff_header_overrides_detection_but_not_an_explicit_depth(
    bits, is_packed, scene, tmp_path
):
    dark = scene[..., 1] // 5  # detection alone would select a lower bit depth
    if is_packed:
        write_packed_tiff(tmp_path / "a.tif", scale_to_bits(dark, bits), bits)
    else:
        max_value_tag = 281, "H", 1, 2**bits - 1, True
        tifffile.imwrite(tmp_path / "a.tif", scale_to_bits(dark, bits), extratags=[max_value_tag])
    assert np.array_equal(read_rgb(tmp_path / "a.tif", 0)[..., 0], dark)
    assert np.array_equal(read_rgb(tmp_path / "a.tif", bits)[..., 0], dark)
    assert read_rgb(tmp_path / "a.tif", 16).max() <= dark.max() / 3


def test_dark_image_gets_the_bit_depth_of_its_directory(scene, tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path, rgb in zip(paths, (scene // 8, scene), strict=True):
        cv2.imwrite(str(path), scale_to_bits(rgb, 12)[..., ::-1])
    assert np.array_equal(ImageSet(paths, 0).read_rgb(paths[0]), scene // 8)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiff_color_models_are_converted(dtype, scene, tmp_path):
    path, scale = tmp_path / "a.tif", np.iinfo(dtype).max // 255
    cmyk = np.dstack([255 - scene, np.full(scene.shape[:2], 51, np.uint8)])
    tifffile.imwrite(path, cmyk.astype(dtype) * scale, photometric="separated")
    assert np.abs(read_rgb(path) - scene * 0.8).max() <= 0.51
    tifffile.imwrite(path, scene[..., 1].astype(dtype) * scale, photometric="miniswhite")
    assert np.array_equal(read_rgb(path)[..., 0], 255 - scene[..., 1])
    premultiplied = np.dstack([scene // 3, np.full(scene.shape[:2], 85, np.uint8)])
    values = premultiplied.astype(dtype) * scale
    tifffile.imwrite(path, values, photometric="rgb", extrasamples=["assocalpha"])
    assert np.array_equal(read_rgb(path), scene // 3 * 3)


def test_bilevel_tiff_is_scaled_to_8_bits(scene, tmp_path):
    mask = scene[..., 1] > 100
    Image.fromarray(mask).save(tmp_path / "a.tif")
    assert np.array_equal(read_rgb(tmp_path / "a.tif")[..., 0], mask * 255)


@pytest.mark.parametrize("is_raw", [False, True])
def test_tiff_thumbnail_is_never_returned(is_raw, scene, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(scene[::8, ::8], subfiletype=1, subifds=1)
        writer.write(scene[..., 1], photometric="cfa") if is_raw else writer.write(scene)
    if is_raw:
        with pytest.raises(InputError, match="camera RAW"):
            read_rgb(tmp_path / "a.tif")
    else:
        assert np.array_equal(read_rgb(tmp_path / "a.tif"), scene)


@pytest.mark.parametrize(
    ("content", "expected"),
    [(b"\0\0\0\x18ftypheic" + bytes(64), "format is not supported"), (b"", "is empty")],
)
def test_unsupported_file_is_not_called_corrupt(content, expected, tmp_path):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=expected):
        read_rgb(tmp_path / "a.jpg")
