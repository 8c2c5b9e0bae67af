import av
import numpy as np
import pytest
from recordings import read_video_frames, run_command, write_video

from uw_enhance.media.frame_sampler import FrameSampler
from uw_enhance.media.video_file.timestamps import FrameRetimer


def generate_frames(count):
    """Return gray frames whose level is four times their index."""
    return [np.full((48, 64, 3), 4 * index, np.uint8) for index in range(count)]


def read_indices(path):
    frames = read_video_frames(path)
    return [round(frame.to_ndarray(format="rgb24").mean() / 4 + 0.2) for frame in frames]


def read_times_s(path, **stream):
    with av.open(str(path)) as container:
        return np.array([frame.time for frame in container.decode(**stream)])


def write_joined_stream(directory, second_start_ms):
    """Write two transport streams of 25 frames end to end, as `cat` does."""
    frames, parts = generate_frames(50), []
    for index, start_ms in enumerate((20_000, second_start_ms)):
        times_ms = range(start_ms, start_ms + 1000, 40)
        path = write_video(directory / "part.ts", frames[25 * index :][:25], times_ms=times_ms)
        parts.append(path.read_bytes())
    (directory / "in.ts").write_bytes(b"".join(parts))
    return directory / "in.ts"


@pytest.mark.parametrize("second_start_ms", [1000, 20_000, 500_000])
def test_joined_recordings_play_continuously_with_their_audio(second_start_ms, tmp_path, capsys):
    source, output = write_joined_stream(tmp_path, second_start_ms), tmp_path / "out.mp4"
    assert run_command("video", source, output, "--strength", 0) == 0
    assert "clock jumps at 1.0 s" in capsys.readouterr().err
    assert read_indices(output) == list(range(50))
    video_s, audio_s = read_times_s(output, video=0), read_times_s(output, audio=0)
    assert video_s == pytest.approx(np.arange(50) * 0.04, abs=0.05)
    second_audio_s = audio_s[audio_s > 0.5][0]
    assert video_s[25] - second_audio_s == pytest.approx(video_s[0] - audio_s[0], abs=0.002)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_late_start_is_not_truncation(suffix, tmp_path):
    times_ms = range(3_600_000, 3_600_800, 40)
    source = write_video(tmp_path / f"in{suffix}", generate_frames(20), times_ms=times_ms)
    assert run_command("video", source, tmp_path / "out.mkv") == 0
    assert read_times_s(tmp_path / "out.mkv", video=0) == pytest.approx(np.array(times_ms) / 1000)
    assert run_command("video", source, tmp_path / "out.avi") == 0
    assert len(read_video_frames(tmp_path / "out.avi")) == 20
    assert [frame.time_s for frame in FrameSampler(source, 2, 1)] == pytest.approx(
        [0, 0.4], abs=0.05
    )


@pytest.mark.parametrize("suffix", [".avi", ".h264"])
def test_b_frames_without_presentation_times_are_evenly_timed(suffix, tmp_path):
    options = {"x264-params": "bframes=8:b-adapt=0:scenecut=0"}
    part = write_video(tmp_path / "in.ts", generate_frames(30), encoder_options=options)
    with av.open(str(part)) as source, av.open(str(tmp_path / f"in{suffix}"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    assert run_command("video", target.name, tmp_path / "out.mp4", "--strength", 0) == 0
    assert np.diff(read_times_s(tmp_path / "out.mp4", video=0)) == pytest.approx(0.04, abs=0.002)
    assert read_indices(tmp_path / "out.mp4") == list(range(30))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([0, 80, 40, 120, 160], [0, 40, 80, 120, 160]),
        ([0, 0, 0, 0, 0], [0, 40, 80, 120, 160]),
        ([0, 40, 40, 80, 120], [0, 40, 60, 80, 120]),
        ([0, 30, 200, 201, 900], [0, 30, 200, 201, 900]),
    ],
)
def test_retimer_repairs_only_timestamps_that_do_not_increase(stored, expected):
    frames = [av.VideoFrame(2, 2) for _ in stored]
    for frame, pts in zip(frames, stored, strict=True):
        frame.pts = pts
    retimed = FrameRetimer(40, has_b_frames=False).retime_frames(frames, is_last=True)
    assert [frame.pts for frame in retimed] == expected


def test_uneven_times_keep_every_frame_in_avi(tmp_path, capsys):
    times_ms = [0, 5, 6, 100, 101, 400]
    source = write_video(tmp_path / "in.mkv", generate_frames(6), times_ms=times_ms)
    assert run_command("video", source, tmp_path / "out.avi", "--strength", 0) == 0
    assert read_indices(tmp_path / "out.avi") == list(range(6))


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.avi", "joined"])
def test_start_and_end_select_exact_frames(name, tmp_path):
    if name == "joined":
        source = write_joined_stream(tmp_path, 20_000)
    else:
        source = write_video(tmp_path / name, generate_frames(50), encoder_options={"g": "10"})
    output = tmp_path / "out.mp4"
    flags = "--start", "0:00.12", "--end", 1.5, "--strength", 0
    assert run_command("video", source, output, *flags) == 0
    assert read_indices(output) == list(range(3, 38))
    assert read_times_s(output, video=0)[0] == pytest.approx(0, abs=0.001)
    assert run_command("images", source, tmp_path / "frames", "--start", 1.3, "--strength", 0) == 0
    assert len(list(tmp_path.glob("frames/*.png"))) == 17


def test_truncated_avi_is_reported(pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.avi", pan * 3, "mjpeg", "yuvj420p", full_range=True)
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    assert run_command("video", source, tmp_path / "out.mp4") == 3
    assert "truncated" in capsys.readouterr().err


def test_frames_before_the_first_key_frame_are_reported(tmp_path, capsys):
    options = {"g": "25", "bf": "0", "sc_threshold": "0"}
    source = write_video(tmp_path / "in.ts", generate_frames(50), encoder_options=options)
    with av.open(str(source)) as container:
        offsets = [packet.pos for packet in container.demux(video=0)]
    content = source.read_bytes()
    source.write_bytes(content[: offsets[0]] + content[offsets[10] :])
    assert run_command("video", source, tmp_path / "out.mp4", "--strength", 0) == 0
    assert "its first 0.6 s have no key frame" in capsys.readouterr().err
    assert read_indices(tmp_path / "out.mp4") == list(range(25, 50))


def test_interrupted_mp4_recording_names_the_cause(pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.mp4", pan)
    source.write_bytes(source.read_bytes().partition(b"moov")[0][:-4])
    assert run_command("video", source, tmp_path / "out.mp4") == 1
    assert "index is missing" in capsys.readouterr().err
