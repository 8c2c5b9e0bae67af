from functools import partial

import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation
from recordings import read_video_frames, run_command, write_video

from uw_enhance.quality.metrics import compute_psnr

run_video_command = partial(run_command, "video")


def convert_to_rgb(frame):
    exact = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    return frame.to_ndarray(format="rgb24", src_color_range=frame.color_range, interpolation=exact)


def read_audio_packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


@pytest.mark.parametrize(
    ("pixel_format", "width", "expected"),
    [
        ("yuv420p", 64, "h264"),
        ("yuv420p", 4160, "hevc"),
        ("yuv420p10le", 64, "hevc"),
        ("yuv422p", 64, "hevc"),
    ],
)
def test_hevc_stays_hevc_only_where_h264_would_not_play(pixel_format, width, expected, tmp_path):
    frames = [np.full((64, width, 3), 100, np.uint8)] * 2
    source = write_video(tmp_path / "in.mp4", frames, "libx265", pixel_format)
    assert run_video_command(source, tmp_path / "out.mp4") == 0
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.streams.video[0].name == expected


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "full_range"),
    [
        ("a.mp4", "libx264", "yuv420p", False),
        ("a.mkv", "libx264", "yuv420p", True),
        ("a.mov", "libx265", "yuv420p10le", False),
        ("a.mp4", "libx265", "yuv420p", True),
    ],
)
def test_timestamps_audio_and_color_are_preserved(
    name, codec, pixel_format, full_range, pan, lite, tmp_path
):
    times_ms = [0, 40, 80, 200, 210, 400, 440, 480, 700, 740, 750, 900]
    source = write_video(tmp_path / name, pan, codec, pixel_format, times_ms, full_range=full_range)
    output = tmp_path / f"out-{name}"
    assert run_video_command(source, output, "--crf", 6) == 0
    assert read_audio_packets(output) == read_audio_packets(source)
    stream = lite.stream()
    for input_frame, output_frame in zip(
        read_video_frames(source), read_video_frames(output), strict=True
    ):
        assert output_frame.time == pytest.approx(input_frame.time, abs=1e-3)
        assert output_frame.format.name == input_frame.format.name
        assert (output_frame.color_range, output_frame.colorspace) == (
            input_frame.color_range,
            input_frame.colorspace,
        )
        assert (
            compute_psnr(
                convert_to_rgb(output_frame),
                stream(convert_to_rgb(input_frame), input_frame.time).image,
            )
            > 27
        )

    assert run_video_command(source, output, "--crf", 0, "--strength", 0, "--overwrite") == 0
    difference = convert_to_rgb(read_video_frames(output)[0]).astype(float) - convert_to_rgb(
        read_video_frames(source)[0]
    )
    assert np.abs(difference.mean((0, 1))).max() < 0.6


def test_rotation_is_preserved_or_applied_for_side_by_side(pan, lite, tmp_path):
    source = write_video(tmp_path / "in.mp4", pan, rotation=90)
    assert run_video_command(source, tmp_path / "a.mp4") == 0
    assert read_video_frames(tmp_path / "a.mp4")[0].rotation == 90
    assert run_video_command(source, tmp_path / "b.mp4", "--side-by-side", "--crf", 6) == 0
    frame = read_video_frames(tmp_path / "b.mp4")[0]
    assert frame.rotation == 0
    assert (
        compute_psnr(
            convert_to_rgb(frame), np.hstack([np.rot90(pan[0]), np.rot90(lite(pan[0]).image)])
        )
        > 24
    )


@pytest.mark.parametrize("suffix", [".avi", ".ts", ".mkv"])
def test_odd_sizes_are_preserved_in_other_containers(suffix, pan, tmp_path):
    source = write_video(
        tmp_path / "in.mp4", [frame[:99, :151].copy() for frame in pan], pixel_format="yuv444p"
    )
    assert run_video_command(source, tmp_path / f"out{suffix}") == 0
    assert [
        (frame.height, frame.width) for frame in read_video_frames(tmp_path / f"out{suffix}")
    ] == [(99, 151)] * 12


def test_corrupt_frame_is_reported_and_skipped(pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.mp4", pan)
    with av.open(str(source)) as container:
        position = [packet.pos for packet in container.demux(video=0) if packet.size][-1]
    with source.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * 8)
    assert run_video_command(source, tmp_path / "out.mp4") == 3
    assert "is corrupt" in capsys.readouterr().err
    assert len(read_video_frames(tmp_path / "out.mp4")) == len(pan) - 1


def test_truncated_video_is_reported(pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.mkv", pan * 10)
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    assert run_video_command(source, tmp_path / "out.mkv") == 3
    assert "truncated" in capsys.readouterr().err
    assert len(read_video_frames(tmp_path / "out.mkv")) > 5


def test_fatal_errors_print_one_line_and_leave_no_output(pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.mp4", pan)
    (tmp_path / "text.mp4").write_text("not a video")
    for source_name, output_name, *flags in (
        ("text.mp4", "a.mp4"),
        ("in.mp4", "a.gif"),
        ("in.mp4", "a.webm", "--encoder=libx264"),
        ("in.mp4", "a.ts", "--encoder=ffv1"),
        ("in.mp4", "a.mp4", "--encoder=missing"),
        ("in.mp4", "a.mp4", "--encoder=aac"),
        ("in.mp4", "a.mp4", "--preset=p5"),
        ("in.mp4", "a.mp4", "--start=9"),
        ("in.mp4", "a.mp4", "--topic=/camera"),
        ("in.mp4", "in.mp4"),
    ):
        assert (
            run_video_command(tmp_path / source_name, tmp_path / output_name, "--overwrite", *flags)
            == 1
        )
        assert len(capsys.readouterr().err.splitlines()) == 1
    assert {path.name for path in tmp_path.iterdir()} == {"text.mp4", source.name}
