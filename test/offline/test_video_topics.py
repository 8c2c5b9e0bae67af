"""A bag's video topic as the input of each offline command."""

import numpy as np
import pytest
from cameras import encode_video_packets
from PIL import Image
from recordings import get_frame_stamp_ns, read_topic, read_video_frames, run_command
from rosbags import rosbag2
from rosbags.typesys import Stores, get_typestore

from uw_enhance.media.frame_sampler import FrameSampler

TOPIC, TYPE_NAME = "/bow/image_raw/compressed", "sensor_msgs/msg/CompressedImage"


def write_video_bag(path, first_packet=0, time_scale=1):
    """Write 12 frames of H.264 with B-frames, whose level is 20 times their index."""
    frames = [np.full((48, 64, 3), 20 * index, np.uint8) for index in range(12)]
    packets = encode_video_packets(frames, "h264", "bframes=2:b-adapt=0")
    store = get_typestore(Stores.ROS2_JAZZY)
    with rosbag2.Writer(path, version=9) as writer:
        connection = writer.add_connection(TOPIC, TYPE_NAME, typestore=store)
        for position, (index, _, data) in list(enumerate(packets))[first_packet:]:
            stamp_parts = divmod(get_frame_stamp_ns(index * time_scale), 10**9)
            stamp = store.types["builtin_interfaces/msg/Time"](*stamp_parts)
            header = store.types["std_msgs/msg/Header"](stamp, "bow")
            message = store.types[TYPE_NAME](header, "h264", np.frombuffer(data, np.uint8))
            time_ns = get_frame_stamp_ns(position * time_scale)
            writer.write(connection, time_ns, store.serialize_cdr(message, TYPE_NAME))
    return path


def get_index(rgb):
    return round(np.mean(rgb) / 20)


@pytest.mark.parametrize("flags", [[], ["--fixed-correction"], ["--replace"]])
def test_bag_has_the_frames_that_b_frames_delay(flags, tmp_path):
    assert run_command("bag", write_video_bag(tmp_path / "in"), tmp_path / "out", *flags) == 0
    topic = TOPIC if "--replace" in flags else "/bow/enhanced/video/compressed"
    stamps = [message.header.stamp for message in read_topic(tmp_path / "out", topic)]
    expected = [get_frame_stamp_ns(index) for index in range(12)]
    assert [stamp.sec * 10**9 + stamp.nanosec for stamp in stamps] == expected


def test_video_starts_at_the_first_keyframe_and_says_so(tmp_path, capsys):
    source = write_video_bag(tmp_path / "in", first_packet=1)
    assert run_command("video", source, tmp_path / "out.mp4", "--strength=0") == 0
    assert "3 video packets are skipped" in capsys.readouterr().err
    frames = read_video_frames(tmp_path / "out.mp4")
    assert [get_index(frame.to_ndarray(format="rgb24")) for frame in frames] == list(range(4, 12))
    assert np.diff([frame.time for frame in frames]) == pytest.approx(1 / 30, abs=1e-4)


def test_images_decodes_from_the_keyframe_before_the_start(tmp_path, capsys):
    flags = "--start=0.15", "--every=3", "--strength=0"
    assert run_command("images", write_video_bag(tmp_path / "in"), tmp_path / "out", *flags) == 0
    assert capsys.readouterr().err == ""
    paths = sorted(tmp_path.glob("out/*.png"))
    assert [get_index(Image.open(path)) for path in paths] == [5, 8, 11]


@pytest.mark.parametrize(("time_scale", "expected"), [(1, [0, 1, 5, 6]), (300, [0, 1, 8, 9])])
def test_sampler_decodes_or_skips_to_each_segment(time_scale, expected, tmp_path):
    sampler = FrameSampler(write_video_bag(tmp_path / "in", time_scale=time_scale), 2, 2)
    indices = [get_index(frame.rgb) for frame in sampler]
    assert (indices, sampler.errors) == (expected, [])
