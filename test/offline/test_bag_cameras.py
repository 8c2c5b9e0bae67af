"""Which topics of a bag are enhanced, and what is written for video topics."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from cameras import (
    build_video_fields,
    decode_video_packets,
    encode_image_fields,
    encode_video_packets,
)
from recordings import get_frame_stamp_ns, read_topic
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from uw_enhance.cli.main import main
from uw_enhance.media import topics
from uw_enhance.media.bags.codec import deserialize_message
from uw_enhance.media.bags.records import Message, Topic
from uw_enhance.media.encodings import get_stamp_ns
from uw_enhance.offline.bag_cameras import BagCameras
from uw_enhance.offline.job import Job, Report
from uw_enhance.quality.metrics import compute_psnr

VIDEO_DEFINITIONS = {
    topics.FOXGLOVE_VIDEO_TYPE: "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
    topics.FFMPEG_PACKET_TYPE: "std_msgs/Header header\nint32 width\nint32 height\n"
    "string encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
}


class BagBuilder:
    """Collects messages in order, and runs `uw-enhance bag` on them."""

    def __init__(self, directory, is_ros1=False):
        self.is_ros1, self.types, self.records = is_ros1, {}, []
        self.input, self.output = (
            directory / f"{name}{'.bag' * is_ros1}" for name in ("in", "out")
        )
        self.store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
        for type_name, text in VIDEO_DEFINITIONS.items():
            self.store.register(get_types_from_msg(text, type_name))

    def build_header(self, index):
        types, sequence = self.store.types, [index] if self.is_ros1 else []
        stamp = types["builtin_interfaces/msg/Time"](*divmod(get_frame_stamp_ns(index), 10**9))
        return types["std_msgs/msg/Header"](*sequence, stamp, "bow")

    def add_message(self, topic, type_name, **fields):
        serialize = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        self.types[topic] = type_name
        self.records.append((topic, serialize(self.store.types[type_name](**fields), type_name)))

    def add_image(self, topic, rgb, encoding="rgb8", index=0, **overrides):
        fields = vars(encode_image_fields(rgb, encoding)) | overrides
        self.add_message(topic, topics.IMAGE_TYPE, header=self.build_header(index), **fields)

    def add_compressed(self, topic, name, data, index=0):
        fields = {"header": self.build_header(index), "data": np.frombuffer(data, "u1")}
        self.add_message(topic, topics.COMPRESSED_IMAGE_TYPE, format=name, **fields)

    def add_video(self, topic, type_name, codec, packets):
        for packet in packets:
            fields = build_video_fields(type_name, self.build_header(packet[0]), codec, packet)
            self.add_message(topic, type_name, **fields)

    def run_command(self, *flags):
        if not self.input.exists():
            writer = (
                rosbag1.Writer(self.input)
                if self.is_ros1
                else rosbag2.Writer(self.input, version=9)
            )
            with writer:
                connections = {
                    topic: writer.add_connection(topic, type_name, typestore=self.store)
                    for topic, type_name in self.types.items()
                }
                for index, (topic, data) in enumerate(self.records):
                    writer.write(connections[topic], get_frame_stamp_ns(index), data)
        paths = str(self.input), str(self.output)
        return main(["bag", *paths, "--device", "cpu", "--overwrite", *flags])

    def is_unchanged(self, topic):
        before, after = (read_topic(path, topic) for path in (self.input, self.output))
        return [bytes(item.data) for item in before] == [bytes(item.data) for item in after]

    def read_indices(self, topic):
        stamps_ns = [get_frame_stamp_ns(index) for index in range(99)]
        return [stamps_ns.index(get_stamp_ns(item)) for item in read_topic(self.output, topic)]


@pytest.fixture
def bag(tmp_path):
    return BagBuilder(tmp_path)


CAMERA_TOPICS = {
    "/bow/image_raw": "bayer_rggb8",
    "/zed/left/image_rect_color": "bgra8",
    "/device_0/sensor_1/Color_0/image/data": "rgb8",
    "/downCam/image": "yuyv",
}
DOUBTFUL_TOPICS = {
    "/device_0/sensor_0/Depth_0/image/data": "mono16",
    "/aft/image_raw": "mono16",
    "/port/image_raw": "mono8",
    "/sonar/image_raw": "bgr8",
    "/ThermalCam/image_raw": "rgb8",
    "/camera/labels/image_raw": "rgb8",
    "/camera/prediction": "rgb8",
    "/m750d/image": "bgr8",
}


@pytest.mark.parametrize("flag", ["--replace", "--share-correction"])
def test_topics_that_may_not_be_cameras_are_copied(flag, bag, pan, capsys):
    for topic, encoding in (CAMERA_TOPICS | DOUBTFUL_TOPICS).items():
        bag.add_image(topic, pan[0], encoding)

    def is_enhanced(topic):
        added = read_topic(bag.output, topic.removesuffix("/image_raw") + "/enhanced/image")
        return bool(added) or not bag.is_unchanged(topic)

    assert bag.run_command(flag) == 0
    assert set(filter(is_enhanced, bag.types)) == set(CAMERA_TOPICS)
    lines = [line for line in capsys.readouterr().err.splitlines() if "--topics" in line]
    assert {line.split()[1] for line in lines} == set(DOUBTFUL_TOPICS)
    assert bag.run_command(flag, "--topics", "/port/image_raw") == 0
    assert list(filter(is_enhanced, bag.types)) == ["/port/image_raw"]


def test_unsupported_formats_are_copied_with_one_warning_each(bag, pan, capsys):
    bag.add_image("/cam/image_raw", pan[0])
    for index in range(2):
        bag.add_compressed("/cam/image_raw/zstd", "zstd", b"\x78\x9c pixels", index)
        bag.add_compressed("/aft/image_raw/compressed", "vp9", b"\x82\x49\x83\x42", index)
    assert bag.run_command() == 0
    lines = capsys.readouterr().err.splitlines()
    assert [line.split("'")[1] for line in lines if "is not supported" in line] == ["zstd", "vp9"]
    assert all(map(bag.is_unchanged, bag.types))


@pytest.mark.parametrize("raw_indices", [[], [0, 1, 2, 3], [2, 3]])
def test_each_frame_of_a_camera_with_two_transports_is_enhanced_once(raw_indices, bag, pan):
    bag.types["/cam/image_raw"] = topics.IMAGE_TYPE
    for index in range(4):
        small_jpeg = cv2.imencode(".jpg", pan[index][:60])[1]
        bag.add_compressed("/cam/image_raw/compressed", "jpeg", small_jpeg, index)
        if index in raw_indices:
            bag.add_image("/cam/image_raw", pan[index], index=index)
    assert bag.run_command("--image-format", "raw") == 0
    assert bag.read_indices("/cam/enhanced/image") == [0, 1, 2, 3]
    assert read_topic(bag.output, "/cam/enhanced/image")[-1].height == (120 if raw_indices else 60)


def test_buffer_that_contradicts_step_is_reported(bag, pan, capsys):
    bag.add_image("/cam/image_raw", pan[0], width=150, step=450)
    bag.add_image("/cam/image_raw", pan[1], index=1)
    assert bag.run_command() == 0
    assert "/cam/image_raw: the buffer has 57600 bytes, but step 450" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("type_name", "topic", "codec", "is_ros1"),
    [
        (topics.COMPRESSED_IMAGE_TYPE, "/cam/image_raw/compressed", "h264", False),
        (topics.FOXGLOVE_VIDEO_TYPE, "/cam/image_raw/foxglove", "hevc", False),
        (topics.FOXGLOVE_VIDEO_TYPE, "/cam/image_raw", "h264", True),
        (topics.FFMPEG_PACKET_TYPE, "/cam/image_raw/ffmpeg", "h264", False),
    ],
)
def test_video_topic_stays_video(type_name, topic, codec, is_ros1, pan, lite, tmp_path, capsys):
    bag = BagBuilder(tmp_path, is_ros1)
    bag.add_video(topic, type_name, codec, encode_video_packets(pan, codec)[2:])
    assert bag.run_command("--maps") == 0
    assert "2 video packets are copied unchanged" in capsys.readouterr().err
    assert bag.is_unchanged(topic)
    output_topic = f"/cam/{topics.VIDEO_TOPICS[type_name]}"
    for name in (output_topic, "/cam/enhanced/transmission"):
        assert bag.read_indices(name) == list(range(4, 12))
    messages, stream = read_topic(bag.output, output_topic), lite.stream()
    assert {message.__msgtype__ for message in messages} == {type_name}
    frames = decode_video_packets([message.data for message in messages], codec)
    for index, frame in enumerate(frames, 4):
        expected = stream(pan[index], index / 30).image
        assert compute_psnr(frame, expected) > max(23, compute_psnr(frame, pan[index]))
    assert len(decode_video_packets([message.data for message in messages[4:]], codec)) == 4


def test_corrupt_video_packet_is_counted_and_replace_loses_no_message(bag, pan, capsys):
    topic, packets = "/cam/image_raw/compressed", encode_video_packets(pan)
    packets[5] = 5, False, b"corrupt"
    bag.add_video(topic, topics.COMPRESSED_IMAGE_TYPE, "h264", packets)
    assert bag.run_command("--replace") == 3
    assert capsys.readouterr().err.count("packet is corrupt") == 1
    assert bag.read_indices(topic) == list(range(12))
    pairs = zip(packets, read_topic(bag.output, topic), strict=True)
    assert [index for (index, _, data), copy in pairs if data == bytes(copy.data)] == [5, 6, 7]


def test_flush_returns_the_frames_that_b_frames_delay(bag, pan):
    topic = Topic("/cam/image_raw/compressed", topics.COMPRESSED_IMAGE_TYPE)
    packets = encode_video_packets(pan, "h264", "bframes=2:b-adapt=0")
    bag.add_video(topic.name, topic.type_name, "h264", packets)
    job = Job("bag", Path("in"), Path("out"), device="cpu", replace=True)
    cameras = BagCameras(job, Report())
    cameras.register_topics([topic])
    batch = [Message(topic, index, bytes(data)) for index, (_, data) in enumerate(bag.records)]
    outputs = cameras.process_batch(batch) + cameras.flush()
    stamps_ns = [get_stamp_ns(deserialize_message(message)) for message in outputs]
    assert stamps_ns == [get_frame_stamp_ns(index) for index in range(12)]
