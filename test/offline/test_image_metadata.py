import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from recordings import list_files, run_command, write_packed_tiff

XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:xmpNote="n" xmlns:Container="c" xmlns:hdrgm="h">'
    '<description depth="12 m" {attribute}>{element}</description></x:xmpmeta>'
)


def pack_app1_segment(payload):
    return b"\xff\xe1" + (len(payload) + 2).to_bytes(2) + payload


@pytest.mark.parametrize(("suffix", "other_suffix"), [(".jpg", ".png"), (".png", ".jpg")])
def test_comment_is_copied_or_named(suffix, other_suffix, pan, tmp_path, capsys):
    source, text = tmp_path / f"in{suffix}", PngImagePlugin.PngInfo()
    text.add_text("comment", "station 4", zip=True)
    Image.fromarray(pan[0]).save(source, pnginfo=text, comment="station 4")
    assert run_command("images", source, tmp_path / f"out{suffix}") == 0
    assert capsys.readouterr().err == ""
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert image.info["comment"] in ("station 4", b"station 4")
    assert run_command("images", source, tmp_path / f"out{other_suffix}") == 0
    assert f"not copied from {source}: comment" in capsys.readouterr().err


def test_extended_xmp_is_copied_or_no_longer_referenced(pan, tmp_path, capsys):
    xmp = XMP_TEMPLATE.format(attribute='xmpNote:HasExtendedXMP="AB"', element="").encode()
    extension = pack_app1_segment(b"http://ns.adobe.com/xmp/extension/\0AB<rest/>")
    Image.fromarray(pan[0]).save(tmp_path / "in.jpg", xmp=xmp, extra=extension)
    assert run_command("images", tmp_path / "in.jpg", tmp_path / "out.jpg") == 0
    assert all(part in (tmp_path / "out.jpg").read_bytes() for part in (xmp, extension))
    assert run_command("images", tmp_path / "in.jpg", tmp_path / "out.webp") == 0
    assert "extended XMP" in capsys.readouterr().err
    with Image.open(tmp_path / "out.webp") as image:
        assert b'<description depth="12 m"/>' in image.info["xmp"]


def test_appended_image_is_named_and_no_longer_referenced(pan, tmp_path, capsys):
    element = "<Container:Directory><Container:Item/></Container:Directory>"
    xmp = XMP_TEMPLATE.format(attribute='hdrgm:Version="1.0"', element=element).encode()
    (tmp_path / "in").mkdir()
    primary, gain_map = map(Image.fromarray, pan[:2])
    primary.save(tmp_path / "in/a.jpg", "MPO", xmp=xmp, save_all=True, append_images=[gain_map])
    assert run_command("images", tmp_path / "in", tmp_path / "out") == 0
    assert "not copied from a.jpg: appended gain map" in capsys.readouterr().err
    with Image.open(tmp_path / "out/a.jpg") as image:
        assert b'<description depth="12 m"/>' in image.info["xmp"]
        assert "mp" not in image.info


def test_oversized_metadata_is_copied_or_named(pan, tmp_path, capsys):
    exif = Image.Exif()
    exif[270] = "x" * 70_000
    xmp = XMP_TEMPLATE.format(attribute="", element="y" * 70_000)
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    Image.fromarray(pan[0]).save(tmp_path / "in.png", exif=exif, pnginfo=text)
    assert run_command("images", tmp_path / "in.png", tmp_path / "out.jpg") == 0
    assert "XMP data of over 64 kB" in capsys.readouterr().err
    with Image.open(tmp_path / "out.jpg") as image:
        assert image.getexif()[270] == exif[270]


def test_image_that_cannot_be_encoded_does_not_abort_its_directory(pan, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (20_000, 2), "teal").save(tmp_path / "in/wide.webp", "PNG")
    Image.fromarray(pan[0]).save(tmp_path / "in/a.png")
    (tmp_path / "in/link.png").symlink_to("missing.png")
    assert run_command("images", tmp_path / "in", tmp_path / "out") == 3
    assert ["corrupt" in line for line in capsys.readouterr().err.splitlines()] == [False, False]
    assert list_files(tmp_path / "out") == {"a.png"}


def test_bmp_keeps_its_alpha_channel(pan, lite, tmp_path):
    alpha = pan[1][..., 1]
    Image.fromarray(np.dstack([pan[0], alpha])).save(tmp_path / "in.png")
    assert run_command("images", tmp_path / "in.png", tmp_path / "in.bmp", "--strength=0") == 0
    assert np.array_equal(cv2.imread(str(tmp_path / "in.bmp"), cv2.IMREAD_UNCHANGED)[..., 3], alpha)
    assert run_command("images", tmp_path / "in.bmp", tmp_path / "out.bmp") == 0
    with Image.open(tmp_path / "out.bmp") as image:
        assert np.array_equal(image, np.dstack([lite(pan[0]).image, alpha]))


def test_12_bit_tiff_is_written_at_the_brightness_that_its_header_states(pan, tmp_path):
    values = pan[0][..., 1].astype(np.uint16) * 4
    write_packed_tiff(tmp_path / "in.tif", values, 12)
    flags = "--bit-depth=0", "--strength=0"
    assert run_command("images", tmp_path / "in.tif", tmp_path / "out.tif", *flags) == 0
    assert tifffile.imread(tmp_path / "out.tif") / 65535 == pytest.approx(values / 4095, abs=1e-4)
