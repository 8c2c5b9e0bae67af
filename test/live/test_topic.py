"""`ros:` input, from a real publisher to the command's snapshot."""

import contextlib
import itertools
import urllib.error
import urllib.request

import cv2
import numpy as np
from cameras import encode_image_fields, encode_video_packets
from live.harness import compute_best_psnr, run_live

from tools.ros_graph import generate_namespace
from uw_enhance.media.topics import COMPRESSED_IMAGE_TYPE, IMAGE_TYPE
from uw_enhance.ros.messages import build_message, get_message_class


def test_topic_input_follows_the_transport_and_exits_cleanly(ros, pan, wait_until):
    from rclpy.qos import qos_profile_sensor_data

    def publish_and_compare(publisher, message, references):
        publisher.publish(message)
        with contextlib.suppress(urllib.error.HTTPError):
            data = np.frombuffer(opener.open(url + "snapshot.png").read(), np.uint8)
            return (
                compute_best_psnr(cv2.imdecode(data, cv2.IMREAD_COLOR)[..., ::-1], references) > 30
            )
        return False

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    topic, flipped = f"{generate_namespace()}/image_raw", [rgb[::-1].copy() for rgb in pan]
    image = build_message(IMAGE_TYPE, **vars(encode_image_fields(pan[0], "bgr16")))
    packets = itertools.cycle(
        build_message(COMPRESSED_IMAGE_TYPE, np.frombuffer(data, np.uint8), format="h264")
        for _, _, data in encode_video_packets(flipped)
    )
    node = ros.create_node("camera")
    with contextlib.ExitStack() as stack:
        stack.callback(node.destroy_node)
        process, url = stack.enter_context(run_live(f"ros:{topic}", "--strength=0"))
        raw = node.create_publisher(get_message_class(IMAGE_TYPE), topic, qos_profile_sensor_data)
        wait_until(lambda: publish_and_compare(raw, image, pan[:1]))
        node.destroy_publisher(raw)
        message_class = get_message_class(COMPRESSED_IMAGE_TYPE)
        video = node.create_publisher(message_class, f"{topic}/compressed", 10)
        wait_until(lambda: publish_and_compare(video, next(packets), flipped))
        process.terminate()
        assert process.wait(20) == 0
        assert f"receiving 160×120 from ros:{topic}" in process.stdout.read()
