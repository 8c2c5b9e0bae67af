#!/usr/bin/env python3
"""Runs your detector beside enhance_node, and flags the objects that are in dense haze.

The detector gets raw frames unless `frames` is `enhanced`, because it scores best on the kind of
frames that it was trained on. docs/detection.md lists the parameters and the topics.
"""

import contextlib
import math
import signal
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image

from uw_enhance.errors import InputError, run_command
from uw_enhance.frame import FloatArray, ImageArray
from uw_enhance.media.bit_depth import BitDepthDetector
from uw_enhance.media.encodings import MessageDecoder, SourceFrame, get_stamp_ns
from uw_enhance.media.image_io import convert_to_rgb8
from uw_enhance.media.topics import IMAGE_TYPE
from uw_enhance.quality.detection import DEFAULT_MIN_CONFIDENCE, Detection, Detector
from uw_enhance.ros.messages import build_message, initialize_ros
from uw_enhance.ros.subscription import AdaptiveSubscription, Received, list_image_candidates
from uw_enhance_msgs.msg import TransmissionMap

try:
    from vision_msgs import msg as vision_messages
except ImportError:
    vision_messages = None

CLEAR_COLOR, HAZY_COLOR = (255, 255, 255), (255, 0, 0)
_IMAGE_TOPICS = {"raw": "image_raw", "enhanced": "enhanced/image"}
_MAP_TIMEOUT_S = 0.1  # how long a result waits for its frame's transmission map
_MAX_MAP_OFFSET_NS = 500_000_000  # enhance_node may have dropped the frame, and kept a neighbor


def compute_box_mean(values: FloatArray, box: Sequence[float], width: int, height: int) -> float:
    """Return the mean of a low-resolution map inside a box.

    Args:
        values: A rows×columns×3 map that covers the whole frame.
        box: x1, y1, x2, y2 in frame pixels.
        width: The frame's width in pixels.
        height: The frame's height in pixels.
    """
    rows, columns = values.shape[:2]
    left = min(max(0, int(box[0] * columns / width)), columns - 1)
    top = min(max(0, int(box[1] * rows / height)), rows - 1)
    right = max(left + 1, math.ceil(box[2] * columns / width))
    bottom = max(top + 1, math.ceil(box[3] * rows / height))
    return float(values[top:bottom, left:right].mean())


def build_detection_array(header: Any, detections: dict[int, Detection]) -> Any:
    """Return a `Detection2DArray`. The keys of `detections` become the ids."""
    array = vision_messages.Detection2DArray(header=header)
    for index, detection in detections.items():
        message = vision_messages.Detection2D(header=header, id=str(index))
        (x1, y1, x2, y2), box = detection["box"], message.bbox
        box.center.position.x, box.center.position.y = (x1 + x2) / 2, (y1 + y2) / 2
        box.size_x, box.size_y = x2 - x1, y2 - y1
        result = vision_messages.ObjectHypothesisWithPose()
        result.hypothesis.class_id = detection["label"]
        result.hypothesis.score = detection["confidence"]
        message.results.append(result)
        array.detections.append(message)
    return array


def draw_detection(rgb: ImageArray, detection: Detection, is_hazy: bool) -> None:
    """Draw a labelled box on H×W×3 uint8 `rgb`."""
    text = f"{detection['label']} {detection['confidence']:.2f}{' (hazy)' if is_hazy else ''}"
    color = HAZY_COLOR if is_hazy else CLEAR_COLOR
    x1, y1, x2, y2 = map(round, detection["box"])
    cv2.rectangle(rgb, (x1, y1), (x2, y2), color, 2)
    cv2.putText(rgb, text, (x1, max(12, y1 - 5)), cv2.FONT_HERSHEY_SIMPLEX, 0.5, color)


class TransmissionBuffer:
    """The most recent transmission maps. One thread may add maps while another waits for one."""

    def __init__(self) -> None:
        self._maps: deque[tuple[int, FloatArray]] = deque(maxlen=128)
        self._changed = threading.Condition()

    def add_map(self, message: TransmissionMap) -> None:
        image = message.map
        values = np.frombuffer(image.data, np.float32).reshape(image.height, image.width, 3)
        with self._changed:
            self._maps.append((get_stamp_ns(message), values))
            self._changed.notify_all()

    def find_map(self, stamp_ns: int, timeout_s: float) -> FloatArray | None:
        """Wait for the map of `stamp_ns`. Return the nearest one; None if all are too far."""
        with self._changed:
            self._changed.wait_for(lambda: self._maps and self._maps[-1][0] >= stamp_ns, timeout_s)
            nearby = [item for item in self._maps if abs(item[0] - stamp_ns) <= _MAX_MAP_OFFSET_NS]
        if not nearby:
            return None
        return min(reversed(nearby), key=lambda item: abs(item[0] - stamp_ns))[1]


class DetectionNode(Node):  # type: ignore[misc]
    """Keeps the newest frame for `process_frame`, which another thread than the executor's calls.

    `options` are those of rclpy's `Node`. An invalid parameter raises `InputError`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__("detection_node", **options)
        name = self.declare_parameter("detector", "", ParameterDescriptor(read_only=True)).value
        frames = self.declare_parameter("frames", "raw", ParameterDescriptor(read_only=True)).value
        self.declare_parameter("min_confidence", DEFAULT_MIN_CONFIDENCE)
        self.declare_parameter("min_transmission", 0.3)
        if frames not in _IMAGE_TOPICS:
            raise InputError(f"frames cannot be {frames!r}: expected raw, enhanced")
        if not name:
            raise InputError("set the parameter 'detector' to FILE.onnx or MODULE:FUNCTION")
        self._detector = Detector(name)
        self._decoder, self._bit_depth = MessageDecoder(), BitDepthDetector()
        self._frames: deque[SourceFrame] = deque(maxlen=1)
        self._frame_arrived = threading.Condition()
        self._maps = TransmissionBuffer()

        self._image_publisher = self.create_publisher(Image, "detections/image", 1)
        if vision_messages:
            array_type = vision_messages.Detection2DArray
            self._all_publisher = self.create_publisher(array_type, "detections", 10)
            self._hazy_publisher = self.create_publisher(array_type, "detections/hazy", 10)
        else:
            self.get_logger().warning("vision_msgs is not installed: only images are published")
        self._map_subscription = self.create_subscription(
            TransmissionMap, "enhanced/transmission", self._maps.add_map, 10
        )
        topic = self.resolve_topic_name(_IMAGE_TOPICS[frames])
        camera = AdaptiveSubscription(
            self,
            list_image_candidates(topic),
            self._on_images,
            on_lost=lambda _: self._decoder.resynchronize(),
        )
        self.create_timer(0.5, camera.match_qos)
        self.get_logger().info(f"running {name} on {frames} frames from {topic}")

    def _on_images(self, received: list[Received]) -> None:
        for message, _ in received:
            try:
                frames = self._decoder.read_frames(message)
            except InputError as error:
                self.get_logger().error(str(error), throttle_duration_sec=5)
                continue
            with self._frame_arrived:
                self._frames.extend(frames)
                self._frame_arrived.notify()

    def process_frame(self, timeout_s: float) -> None:
        """Publish the detections in the newest frame, if one arrives within `timeout_s`."""
        with self._frame_arrived:
            if not self._frame_arrived.wait_for(lambda: self._frames, timeout_s):
                return
            frame = self._frames.pop()
        try:
            rgb = convert_to_rgb8(frame.decode_pixels(self._bit_depth))
            candidates = self._detector(rgb)
        except InputError as error:
            self.get_logger().error(str(error), throttle_duration_sec=5)
            return
        min_confidence = self.get_parameter("min_confidence").value
        detections = dict(
            enumerate(
                item
                for item in candidates
                if item["confidence"] >= min_confidence and np.isfinite(item["box"]).all()
            )
        )
        source = frame.message
        hazy = self._select_hazy(detections, get_stamp_ns(source), rgb.shape)
        header = getattr(source, "header", None) or build_message(  # Foxglove's video has none
            "std_msgs/msg/Header", stamp=source.timestamp, frame_id=source.frame_id
        )
        if vision_messages:
            self._all_publisher.publish(build_detection_array(header, detections))
            if hazy is not None:
                self._hazy_publisher.publish(build_detection_array(header, hazy))
        if self._image_publisher.get_subscription_count():
            for index, detection in detections.items():
                draw_detection(rgb, detection, index in (hazy or {}))
            height, width = rgb.shape[:2]
            layout = {"height": height, "width": width, "step": 3 * width, "encoding": "rgb8"}
            image = build_message(IMAGE_TYPE, rgb.ravel(), header=header, **layout)
            self._image_publisher.publish(image)

    def _select_hazy(
        self, detections: dict[int, Detection], stamp_ns: int, shape: tuple[int, ...]
    ) -> dict[int, Detection] | None:
        """Return the `detections` in haze, for a frame of H×W×3 `shape`; None without a map."""
        timeout_s = _MAP_TIMEOUT_S if self._map_subscription.get_publisher_count() else 0
        if (transmission := self._maps.find_map(stamp_ns, timeout_s)) is None:
            message = "no transmission map from enhance_node, so haze is not flagged"
            self.get_logger().warning(message, throttle_duration_sec=30, skip_first=True)
            return None
        threshold = self.get_parameter("min_transmission").value
        return {
            index: item
            for index, item in detections.items()
            if compute_box_mean(transmission, item["box"], shape[1], shape[0]) < threshold
        }


def spin_node(node: Node, stop: threading.Event) -> None:
    """Run the callbacks of `node` until `stop` is set."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop.is_set():
        with contextlib.suppress(InvalidHandle):  # `match_qos` may destroy a listed subscription
            executor.spin_once(0.2)


def run_node() -> int:
    """Run the node until SIGINT or SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    initialize_ros()  # with a DDS profile that does not lose large images
    node = DetectionNode()
    with ThreadPoolExecutor(1) as pool:
        spinning = pool.submit(spin_node, node, stop)
        try:
            while not spinning.done():
                node.process_frame(0.2)
        finally:
            stop.set()
    spinning.result()
    node.destroy_node()
    rclpy.shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(run_command("detection_node", run_node))
