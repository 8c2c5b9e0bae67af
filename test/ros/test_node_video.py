"""Video topics of the real node. The optional types are tested where their packages are built."""

import signal

import numpy as np
import pytest
from cameras import build_video_fields, decode_video_packets, encode_video_packets

pytest.importorskip("rclpy")
from std_msgs.msg import Header

from uw_enhance.media import topics
from uw_enhance.media.encodings import decode_message, get_stamp_ns
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.ros.messages import build_message


class VideoCamera:
    """Publishes the packets of `pan` to a node that passes frames through unchanged."""

    def __init__(self, harness, pan, transport, codec, parameters="bframes=0", suffix=None):
        self.harness, self.pan, self.codec = harness, pan, codec
        self.type_name = topics.TRANSPORT_TYPES[transport]
        pytest.importorskip(self.type_name.partition("/")[0])
        assert harness.set_parameter("strength", 0).successful
        self.packets = encode_video_packets(pan, codec, parameters)
        topic = "image_raw" + (f"/{transport}" if suffix is None else suffix)
        self.publisher = harness.create_publisher(topic, self.type_name, 100)
        self.images = harness.subscribe("enhanced/image")
        harness.wait_until(lambda: self._publish_probe() or self.images)
        self.publish_packets([self.packets[0]] * 3, sec=2)
        harness.wait_until(lambda: self.images[-1].header.stamp.sec == 2)

    def _publish_probe(self):
        self.publish_packets(self.packets[:1], sec=1)
        self.harness.spin_for(0.1)

    def publish_packets(self, packets, sec=3):
        for packet in packets:
            header = Header(frame_id="bow")
            header.stamp.sec, header.stamp.nanosec = sec, packet[0]
            fields = build_video_fields(self.type_name, header, self.codec, packet)
            self.publisher.publish(build_message(self.type_name, **fields))

    def wait_for_frame(self, index):
        """Return the indices in the stamps so far. Each image must show the frame of its stamp."""
        self.harness.wait_until(lambda: get_stamp_ns(self.images[-1]) == 3 * 10**9 + index, 30)
        images = [image for image in self.images if image.header.stamp.sec == 3]
        for image in images:
            scores = [compute_psnr(decode_message(image).pixels, rgb) for rgb in self.pan]
            assert (np.argmax(scores), image.header.frame_id) == (image.header.stamp.nanosec, "bow")
            assert max(scores) > 30
        return [image.header.stamp.nanosec for image in images]


@pytest.mark.parametrize(
    ("transport", "codec", "suffix"),
    [
        ("compressed", "h264", None),
        ("compressed", "hevc", ""),
        ("foxglove", "h264", ""),
        ("foxglove", "hevc", None),
        ("ffmpeg", "h264", None),
        ("ffmpeg", "hevc", None),
    ],
)
def test_corrupt_packet_is_counted_and_video_continues(harness, pan, transport, codec, suffix):
    camera = VideoCamera(harness, pan, transport, codec, suffix=suffix)
    before = harness.wait_for_status()[1]
    camera.packets[5] = 5, False, b"corrupt"
    for packet in camera.packets:
        camera.publish_packets([packet])
        if packet[0] not in (5, 6, 7):
            indices = camera.wait_for_frame(packet[0])
    assert indices == [0, 1, 2, 3, 4, 8, 9, 10, 11]
    after = harness.wait_for_status()[1]
    keys = "frames_malformed", "frames_awaiting_keyframe"
    assert [int(after[key]) - int(before[key]) for key in keys] == [1, 2]


def test_b_frames_keep_their_own_stamps(harness, pan):
    camera = VideoCamera(harness, pan, "compressed", "h264", "bframes=2:b-adapt=0")
    camera.publish_packets(camera.packets)
    camera.publish_packets(camera.packets[:1], sec=4)  # releases a frame that is held
    harness.wait_until(lambda: camera.images[-1].header.stamp.nanosec >= 10)
    indices = camera.wait_for_frame(camera.images[-1].header.stamp.nanosec)
    assert indices == sorted(indices)


@pytest.mark.parametrize("repeat_count", [4, 7])
def test_backlog_is_decoded_even_where_frames_are_dropped(harness, pan, repeat_count):
    """Seven repeats overflow the node's queue, so that it resumes at a keyframe after a loss."""
    camera = VideoCamera(harness, pan, "compressed", "h264")
    before = harness.wait_for_status()[1]
    harness.process.send_signal(signal.SIGSTOP)
    camera.publish_packets((camera.packets[:8] + camera.packets[:4]) * repeat_count)
    camera.publish_packets(camera.packets[8:11])
    harness.process.send_signal(signal.SIGCONT)
    indices = camera.wait_for_frame(10)
    after = harness.wait_for_status()[1]
    keys = "frames_dropped", "frames_awaiting_keyframe", "frames_published"
    assert sum(int(after[key]) - int(before[key]) for key in keys) == 12 * repeat_count + 3
    assert (after["frames_malformed"], indices[-1]) == (before["frames_malformed"], 10)


@pytest.mark.parametrize("type_name", topics.VIDEO_TOPICS)
def test_video_output_has_one_decodable_frame_per_message(harness, scene, lite, type_name):
    pytest.importorskip(type_name.partition("/")[0])
    assert harness.set_parameter("video_width", 160).successful
    camera, images = harness.create_publisher(), harness.subscribe("enhanced/image")
    packets = harness.subscribe(topics.VIDEO_TOPICS[type_name])
    sizes = []
    for bit_rate_kbps in (50, 5000):
        harness.wait_until(lambda: harness.complete_discovery(camera, scene, images) or packets)
        assert harness.set_parameter("video_bit_rate_kbps", bit_rate_kbps).successful
        inputs = [harness.build_image(scene, "bgr8") for _ in range(3)]
        for message in inputs:
            harness.publish_once(camera, message, images)
        harness.wait_until(lambda: get_stamp_ns(packets[-1]) == get_stamp_ns(message))  # noqa: B023
        assert list(map(get_stamp_ns, packets[-3:])) == list(map(get_stamp_ns, inputs))
        frames = decode_video_packets(packet.data for packet in packets[-3:])
        sizes.append(len(packets[-3].data))
    assert sizes[0] < sizes[1] / 2
    expected = lite(scene).image.reshape(120, 2, 160, 2, 3).mean((1, 3)).astype(np.uint8)
    assert compute_psnr(frames[-1], expected) > 24
