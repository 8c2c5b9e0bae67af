"""Each kind of input with each kind of output, and the correction options in all of them."""

import csv

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from recordings import (
    get_frame_stamp_ns,
    read_topic,
    read_video_frames,
    run_command,
    write_bag,
    write_video,
)

from uw_enhance import Stream
from uw_enhance.quality.metrics import compute_psnr

CAMERA_TOPIC = "/front/image_raw"
SEQUENCE_ROUTES = [
    ("video", "video"),
    ("video", "images"),
    ("bag", "bag"),
    ("bag", "video"),
    ("bag", "images"),
]
ROUTES = [("images", "images"), *SEQUENCE_ROUTES]


def convert_frames(source_kind, verb, frames, directory, *flags):
    """Store `frames` as `source_kind`, run `verb` without loss, and return its frames as RGB."""
    source, output = directory / "in", directory / ("out.mkv" if verb == "video" else "out")
    if source_kind == "images":
        source.mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(source / f"{index:02d}.png")
    elif source_kind == "video":
        source = write_video(directory / "in.mkv", frames, "ffv1", "bgr0")
    else:
        write_bag(source, frames)
        flags += ("--topics" if verb == "bag" else "--topic", CAMERA_TOPIC)
    assert run_command(verb, source, output, *flags, *["--crf=0"] * (verb == "video")) == 0
    if verb == "video":
        return [frame.to_ndarray(format="rgb24") for frame in read_video_frames(output)]
    if verb == "bag":
        messages = read_topic(output, "/front/enhanced/image")
        return [message.data.reshape(message.height, -1, 3) for message in messages]
    return [np.asarray(Image.open(path)) for path in sorted(output.glob("*.png"))]


def generate_marked_frames(pan):
    """Return frames of different color casts, each with a patch of one color in a new position."""
    casts = (1, 1, 1), (0.5, 1, 0.6), (1, 0.6, 0.5), (0.4, 0.5, 1)
    frames = [(pan[index] * cast).astype(np.uint8) for index, cast in enumerate(casts)]
    for index, frame in enumerate(frames):
        frame[24 * index :, 32 * index :][:24, :32] = 70, 110, 120
    return frames


def read_patch_colors(frames):
    return {tuple(frame[24 * index + 12, 32 * index + 16]) for index, frame in enumerate(frames)}


@pytest.mark.parametrize(
    ("source_kind", "verb", "flag"),
    [
        *((*route, "--fixed-correction") for route in ROUTES),
        *((*route, "--hold-correction") for route in SEQUENCE_ROUTES),
    ],
)
def test_one_color_maps_to_one_output_everywhere(source_kind, verb, flag, pan, tmp_path):
    outputs = convert_frames(source_kind, verb, generate_marked_frames(pan), tmp_path, flag)
    (color,) = read_patch_colors(outputs)
    assert len(outputs) == 4
    assert np.abs(np.subtract(color, (70, 110, 120))).max() > 3


def test_default_correction_varies_between_the_marked_frames(pan, tmp_path):
    outputs = convert_frames("video", "images", generate_marked_frames(pan), tmp_path)
    assert len(read_patch_colors(outputs)) > 1


def test_fixed_correction_is_estimated_in_the_time_range(pan, lite, tmp_path):
    frames = generate_marked_frames(pan)
    outputs = convert_frames(
        "video", "images", frames, tmp_path, "--fixed-correction", "--start=0.08"
    )
    stream = lite.stream(fixed_matrix=lite.estimate_matrix(frames[2:]))
    assert np.array_equal(outputs, [stream(frame, 0).image for frame in frames[2:]])


@pytest.mark.parametrize(("source_kind", "verb"), ROUTES)
def test_local_contrast_reaches_the_stream(source_kind, verb, pan, tmp_path, monkeypatch):
    process_frame, values = Stream.process_frame, []

    def record_option(stream, *arguments):
        values.append(stream.local_contrast)
        return process_frame(stream, *arguments)

    monkeypatch.setattr(Stream, "process_frame", record_option)
    convert_frames(source_kind, verb, pan[:2], tmp_path, "--local-contrast=0.25")
    assert values == [0.25, 0.25]


@pytest.mark.parametrize("source_kind", ["video", "bag"])
def test_every_selects_frames_and_records_their_stamps(source_kind, pan, lite, tmp_path):
    outputs = convert_frames(source_kind, "images", pan, tmp_path, "--every=5")
    get_stamp_ns = get_frame_stamp_ns if source_kind == "bag" else lambda index: index * 40_000_000
    stream, indices = lite.stream(), (0, 5, 10)
    expected = [stream(pan[i], (get_stamp_ns(i) - get_stamp_ns(0)) / 1e9).image for i in indices]
    assert np.array_equal(outputs, expected)
    with (tmp_path / "out/frames.csv").open() as file:
        assert list(csv.DictReader(file)) == [
            {"file": f"in_{index:06d}.png", "stamp_ns": str(get_stamp_ns(index))}
            for index in indices
        ]


def test_bag_camera_becomes_a_playable_video(pan, lite, tmp_path, capsys):
    frames = [cv2.GaussianBlur(frame, (0, 0), 2) for frame in pan]
    source, output = write_bag(tmp_path / "in", frames, corrupt_index=3), tmp_path / "out.mp4"
    assert run_command("video", source, output) == 1
    assert "select one with --topic" in capsys.readouterr().err
    assert run_command("video", source, output, "--topic", CAMERA_TOPIC, "--side-by-side") == 3
    results = read_video_frames(output)
    expected_times_s = [index / 30 for index in range(12) if index != 3]
    assert [frame.time for frame in results] == pytest.approx(expected_times_s, abs=1e-4)
    assert results[0].format.name == "yuv420p"
    expected = np.hstack([frames[0], lite(frames[0]).image])
    assert compute_psnr(results[0].to_ndarray(format="rgb24"), expected) > 30
    with av.open(str(output)) as container:
        assert container.streams.video[0].guessed_rate == 30


@pytest.mark.parametrize("flag", ["--every=2", "--start=1", "--topic=/a", "--hold-correction"])
def test_sequence_options_are_rejected_for_stills(flag, pan, tmp_path, capsys):
    Image.fromarray(pan[0]).save(tmp_path / "a.png")
    assert run_command("images", tmp_path / "a.png", tmp_path / "b.png", flag) == 1
    assert "a video or a bag" in capsys.readouterr().err
