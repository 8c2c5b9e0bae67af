import signal
import subprocess
import sys

import psutil
import pytest
from PIL import Image
from recordings import (
    list_files,
    read_topic,
    read_video_frames,
    run_command,
    write_bag,
    write_video,
)

from uw_enhance.offline import images, video


@pytest.fixture
def dives(pan, tmp_path):
    """A directory with videos, bags and another file."""
    (tmp_path / "in/day 2").mkdir(parents=True)
    write_video(tmp_path / "in/a.MP4", pan[:2])
    write_video(tmp_path / "in/day 2/b.flv", pan[:3])
    write_bag(tmp_path / "in/day 2/dive", pan[:2])
    write_bag(tmp_path / "in/old.bag", pan[:3], "ROS1")
    (tmp_path / "in/log.pdf").touch()
    return tmp_path / "in"


def test_directory_of_videos_is_mirrored_and_resumed(dives, tmp_path, capsys):
    output = tmp_path / "out"
    (dives / "broken.mov").write_text("not a video")
    assert run_command("video", dives, output) == 1
    assert list_files(output) == {"a.MP4", "day 2/b.mp4"}
    assert "day 2/dive, log.pdf, old.bag" in capsys.readouterr().err
    (dives / "broken.mov").unlink()
    (output / "a.MP4").write_text("complete")
    (output / "day 2/b.mp4").unlink()
    assert run_command("video", dives, output, "--skip-existing") == 0
    assert (output / "a.MP4").read_text() == "complete"
    assert len(read_video_frames(output / "day 2/b.mp4")) == 3
    assert run_command("video", dives, dives / "enhanced") == 1
    assert run_command("video", dives, dives, "--skip-existing") == 1


def test_directory_of_bags_is_mirrored_and_resumed(dives, pan, tmp_path, capsys):
    output = tmp_path / "out"
    for name in ("north", "south"):  # single files, which are not the splits of one bag
        (write_bag(tmp_path / name, pan[:1]) / f"{name}.mcap").rename(dives / f"{name}.mcap")
    assert run_command("bag", dives, output) == 0
    for name, count in {"day 2/dive": 2, "old.bag": 3, "north.mcap": 1, "south.mcap": 1}.items():
        assert len(read_topic(output / name, "/front/enhanced/image")) == count
    assert run_command("bag", dives, output, "--skip-existing") == 0
    assert capsys.readouterr().out.count("1 existing skipped") == 4


def test_topic_selects_the_bags_of_a_directory(dives, tmp_path):
    assert run_command("video", dives, tmp_path / "videos", "--topic", "/front/image_raw") == 0
    assert list_files(tmp_path / "videos") == {"day 2/dive.mp4", "old.mp4"}
    assert run_command("images", dives, tmp_path / "frames", "--every", 3) == 0
    assert list_files(tmp_path / "frames") == {
        *("a/a_000000.png", "a/frames.csv", "day 2/b/b_000000.png", "day 2/b/frames.csv")
    }


def test_colliding_outputs_are_rejected(dives, pan, tmp_path, capsys):
    write_video(dives / "day 2/b.mp4", pan[:2])
    assert run_command("video", dives, tmp_path / "out") == 1
    assert "would collide" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_unexpected_error_does_not_end_a_batch(dives, tmp_path, monkeypatch, capsys):
    enhance_video = video.enhance_video
    monkeypatch.setattr(
        video,
        "enhance_video",
        lambda job, report: {}["key"] if job.input.stem == "a" else enhance_video(job, report),
    )
    assert run_command("video", dives, tmp_path / "out") == 1
    assert "a.MP4: unexpected error: KeyError" in capsys.readouterr().err
    assert list_files(tmp_path / "out") == {"day 2/b.mp4"}


def test_interrupted_image_directory_is_resumed(pan, tmp_path, monkeypatch, capsys):
    (tmp_path / "in").mkdir()
    for index in range(3):
        Image.fromarray(pan[index]).save(tmp_path / f"in/{index}.png")
    encode_result = images.encode_result

    def interrupt_last_image(job, result, target, template):
        if target.stem == "2":
            raise KeyboardInterrupt
        return encode_result(job, result, target, template)

    arguments = "images", tmp_path / "in", tmp_path / "out", "--skip-existing"
    with monkeypatch.context() as patch:
        patch.setattr(images, "encode_result", interrupt_last_image)
        assert run_command(*arguments) == 130
    assert list_files(tmp_path / "out") == {"0.png", "1.png"}
    assert run_command(*arguments) == 0
    assert "1 enhanced" in capsys.readouterr().out
    assert list_files(tmp_path / "out") == {"0.png", "1.png", "2.png"}


@pytest.mark.slow
def test_sigterm_stops_the_workers_and_leaves_no_output(pan, tmp_path, wait_until):
    part = write_video(tmp_path / "part.ts", pan).read_bytes()
    (tmp_path / "in").mkdir()
    for name in "abc":
        (tmp_path / f"in/{name}.ts").write_bytes(part * 500)
    output = tmp_path / "out"
    command = [sys.executable, "-m", "uw_enhance.cli.main", "video", tmp_path / "in", output]
    with subprocess.Popen([*command, "--jobs=2"], stderr=subprocess.PIPE) as process:
        wait_until(lambda: len(list(output.glob(".uw-partial-*/*.ts"))) == 2)
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTERM)
        assert (process.communicate()[1], process.returncode) == (b"", 130)
    wait_until(lambda: not any(item.is_running() and item.status() != "zombie" for item in workers))
    assert list(output.iterdir()) == []


@pytest.mark.parametrize(("verb", "name"), [("images", "a.png"), ("video", "a.mp4")])
def test_telemetry_log_does_not_make_a_directory_a_bag(verb, name, pan, tmp_path, capsys):
    source = write_bag(tmp_path / "in", pan[:1])
    (source / "metadata.yaml").unlink()
    Image.fromarray(pan[0]).save(source / "a.png")
    write_video(source / "a.mp4", pan[:2])
    assert run_command(verb, source, tmp_path / "out", "--fixed-correction") == 0
    assert "in.mcap" in capsys.readouterr().err
    assert list_files(tmp_path / "out") == {name}
