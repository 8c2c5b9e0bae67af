import resource
import subprocess
import sys
from functools import partial

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
import tifftools
from PIL import ExifTags, Image
from recordings import list_files, run_command

from uw_enhance.cli.main import main
from uw_enhance.quality.metrics import compute_psnr

run_images_command = partial(run_command, "images")


def build_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "Subsea"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (59.0, 30.0, 1.5)}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLength: 4.5}
    return exif


@pytest.mark.parametrize("target", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("source", [".JPG", ".png", ".tiff", ".webp"])
def test_exif_and_stored_orientation_are_preserved(source, target, scene, lite, tmp_path):
    input_path, output_path = tmp_path / f"in{source}", tmp_path / f"out{target}"
    quality_options = (
        {} if source == ".tiff" else {"quality": 100, "subsampling": 0, "lossless": True}
    )
    Image.fromarray(scene).save(input_path, exif=build_exif().tobytes(), **quality_options)
    assert run_images_command(input_path, output_path) == 0
    with Image.open(output_path) as image:
        exif = image.getexif()
        assert (exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make]) == (6, "Subsea")
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (59, 30, 1.5)
        assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLength] == 4.5
    assert compute_psnr(imagecodecs.imread(output_path), lite(scene).image) > 28


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_bit_depth_gray_and_alpha_are_preserved(suffix, dtype, channels, scene, lite, tmp_path):
    rgba = np.dstack([scene, scene[::-1, :, 1]]).astype(dtype) * (np.iinfo(dtype).max // 255)
    values = np.ascontiguousarray(
        rgba[..., {1: 1, 2: [1, 3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[channels]]
    )
    input_path, output_path = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    if suffix == ".png":
        input_path.write_bytes(imagecodecs.png_encode(values))
    else:
        tiff_options = {
            "photometric": "rgb" if channels > 2 else "minisblack",
            "compression": "lzw",
        }
        tifffile.imwrite(
            input_path, values, planarconfig="contig" if channels > 1 else None, **tiff_options
        )
    assert run_images_command(input_path, output_path) == 0
    result = np.atleast_3d(
        tifffile.imread(output_path) if suffix == ".tif" else imagecodecs.imread(output_path)
    )
    expected = np.atleast_3d(lite(rgba[..., :3] if channels > 2 else rgba[..., 1]).image)
    assert result.dtype == dtype
    assert np.array_equal(result, expected if channels % 2 else np.dstack([expected, rgba[..., 3]]))


def test_16_bit_tiff_preserves_gps_tags(scene, tmp_path):
    tifffile.imwrite(tmp_path / "plain.tif", scene.astype("u2") * 257)
    tiff = tifftools.read_tiff(tmp_path / "plain.tif")
    gps = {
        "tags": {6: {"datatype": 5, "data": [25, 2]}},
        "path_or_fobj": tmp_path / "plain.tif",
        "size": 0,
    }
    tiff["ifds"][0]["tags"][34853] = {"datatype": 13, "ifds": [[gps]]}
    tifftools.write_tiff(tiff, tmp_path / "in.tif")
    assert run_images_command(tmp_path / "in.tif", tmp_path / "out.tif") == 0
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert result.pages[0].dtype == np.uint16
        assert result.pages[0].tags["GPSTag"].value["GPSAltitude"] == (25, 2)


@pytest.fixture
def input_directory(scene, tmp_path):
    for name in ("a.jpg", "a.png", "dykk/ærfugl 魚.JPEG"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene).save(tmp_path / "in" / name)
    for ignored_name in ("notes.doc", "._a.jpg", "Thumbs.db"):
        (tmp_path / "in" / ignored_name).write_text("not an image")
    return tmp_path / "in"


def test_directory_is_mirrored_with_maps(input_directory, scene, lite, tmp_path):
    assert run_images_command(input_directory, tmp_path / "out", "--maps") == 0
    assert list_files(tmp_path / "out") == {
        name + extra
        for name in ("a.jpg", "a.png", "dykk/ærfugl 魚.JPEG")
        for extra in ("", ".transmission.png", ".background_light.png")
    }
    saved = cv2.imread(str(tmp_path / "out/a.png.transmission.png"), cv2.IMREAD_UNCHANGED)
    assert np.abs(saved[..., ::-1] / 65535 - lite(scene).transmission).max() < 1e-4


def test_corrupt_files_are_reported_and_skipped(input_directory, tmp_path, capsys):
    (input_directory / "truncated.jpg").write_bytes((input_directory / "a.jpg").read_bytes()[:3000])
    (input_directory / "empty.png").touch()
    assert run_images_command(input_directory, tmp_path / "out") == 3
    errors = capsys.readouterr().err
    assert "truncated.jpg" in errors
    assert "empty.png" in errors
    assert len(list_files(tmp_path / "out")) == 3


def test_overwrite_is_explicit_and_never_replaces_the_input(input_directory, tmp_path):
    output_directory, original = tmp_path / "out", (input_directory / "a.jpg").read_bytes()
    output_directory.mkdir()
    (output_directory / "existing.txt").write_text("existing")
    assert run_images_command(input_directory, output_directory) == 1
    assert run_images_command(input_directory, output_directory, "--overwrite") == 0
    assert (output_directory / "existing.txt").read_text() == "existing"
    (tmp_path / "link").symlink_to(input_directory)
    for output in (input_directory, tmp_path, tmp_path / "link", input_directory / "dykk"):
        assert run_images_command(input_directory, output, "--overwrite") == 1
    assert run_images_command(input_directory / "a.jpg", input_directory, "--overwrite") == 1
    assert (input_directory / "a.jpg").read_bytes() == original


@pytest.mark.parametrize(
    "arguments",
    [["missing.png"], ["notes.doc"], ["a.png", "--model", "x"], ["a.png", "--device", "cuda:9"]],
)
def test_fatal_error_prints_one_line(input_directory, tmp_path, capsys, arguments):
    assert (
        main(
            ["images", str(input_directory / arguments[0]), str(tmp_path / "o.png"), *arguments[1:]]
        )
        == 1
    )
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not (tmp_path / "o.png").exists()


def test_full_disk_leaves_no_output(input_directory, lite, scene, tmp_path):
    lite(scene)
    command = [
        sys.executable,
        "-m",
        "uw_enhance.cli.main",
        "images",
        input_directory,
        tmp_path / "out",
    ]
    process = subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, len(process.stderr.splitlines())) == (1, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_jobs_run_in_a_process_pool(input_directory, tmp_path):
    assert (
        run_images_command(
            input_directory / "a.jpg",
            input_directory / "a.png",
            input_directory / "no.png",
            tmp_path / "out",
            "--jobs",
            2,
        )
        == 1
    )
    assert list_files(tmp_path / "out") == {"a.jpg", "a.png"}


def test_jobs_run_on_a_dask_cluster(input_directory, scene, lite, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        address = cluster.scheduler_address
        assert (
            run_images_command(
                input_directory / "a.png",
                input_directory / "dykk",
                tmp_path / "out",
                "--scheduler",
                address,
            )
            == 0
        )
    assert list_files(tmp_path / "out") == {"a.png", "dykk/ærfugl 魚.JPEG"}
    assert np.array_equal(Image.open(tmp_path / "out/a.png"), lite(scene).image)
