"""The other processes of the node's benchmark: a camera, a subscriber and a relay."""

import contextlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image

from uw_enhance.ros.messages import build_message
from uw_enhance.runtime.process import tune_process

_QOS_PROFILES = {"reliable": 5, "best_effort": qos_profile_sensor_data}
_START_TIMEOUT_S = 60
_WARM_UP_S = 4.0  # discovery can take over three seconds


def run_relay(node: Node, source: str, target: str, qos: str = "reliable") -> None:
    """Republish topic `source` on `target`, unchanged: the lower bound of the node's latency."""
    publisher = node.create_publisher(Image, target, 5)
    reliability = ReliabilityPolicy[qos.upper()]
    node.create_subscription(
        Image, source, publisher.publish, QoSProfile(depth=1, reliability=reliability)
    )
    rclpy.spin(node)


def run_camera(
    node: Node, path: str, rate_hz: str, duration_s: str, qos: str, *topics: str
) -> None:
    """Publish the messages in the .npz file `path` on `topics`, in a loop.

    The measurement lasts `duration_s` after the warm-up. Its frame count is printed at the end.
    `qos` is `reliable` or `best_effort`.
    """
    with np.load(path) as stored:
        type_name, fields = str(stored["type_name"]), json.loads(str(stored["fields"]))
        messages = [
            build_message(type_name, stored[key], **fields) for key in stored if key[:3] == "arr"
        ]
    suffix = "/compressed" if isinstance(messages[0], CompressedImage) else ""
    profile = _QOS_PROFILES[qos]
    publishers = [
        node.create_publisher(type(messages[0]), topic + suffix, profile) for topic in topics
    ]
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while not all(publisher.get_subscription_count() for publisher in publishers):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"{topics} have no subscriber after {_START_TIMEOUT_S} s")
        time.sleep(0.1)
    rate, start_s = float(rate_hz), time.monotonic()
    index = measured_count = 0
    while (elapsed_s := time.monotonic() - start_s) < _WARM_UP_S + float(duration_s):
        message = messages[index % len(messages)]
        message.header.frame_id = "measured" if elapsed_s >= _WARM_UP_S else "warm-up"
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(time.time_ns(), 10**9)
        for publisher in publishers:
            publisher.publish(message)
        index += 1
        if elapsed_s >= _WARM_UP_S:
            measured_count += 1
        if measured_count == 1:
            print("measuring", flush=True)
        time.sleep(max(0, start_s + index / rate - time.monotonic()))
    time.sleep(0.5)
    print(measured_count)


def run_subscriber(node: Node, results_path: str, qos: str, *topics: str) -> None:
    """On SIGINT, write JSON to `results_path`.

    It has the latencies of `topics` in ms since each stamp, and the node's diagnostic statuses.
    """
    statuses: list[dict[str, str]] = []
    latencies: dict[str, list[float]] = {topic: [] for topic in topics}

    def subscribe_to_topic(topic: str) -> None:
        def on_image(message: Image) -> None:
            stamp = message.header.stamp
            if message.header.frame_id == "measured":
                latencies[topic].append((time.time_ns() - stamp.sec * 10**9 - stamp.nanosec) / 1e6)

        node.create_subscription(Image, topic, on_image, _QOS_PROFILES[qos])

    def on_diagnostics(array: DiagnosticArray) -> None:
        if any(latencies.values()):
            status = array.status[0]
            statuses.append({item.key: item.value for item in status.values})
            statuses[-1]["message"] = status.message

    node.create_subscription(DiagnosticArray, "/diagnostics", on_diagnostics, 5)
    for topic in topics:
        subscribe_to_topic(topic)
    try:
        rclpy.spin(node)
    finally:
        Path(results_path).write_text(json.dumps({"latencies": latencies, "statuses": statuses}))


def main(role: str, namespace: str, *arguments: str) -> None:
    """Run `role` in `namespace`. `arguments` are those of its function, after `node`."""
    roles: dict[str, Callable[..., None]]
    roles = {"relay": run_relay, "camera": run_camera, "subscriber": run_subscriber}
    roles["viewer"] = run_subscriber
    tune_process()  # as in the node, so that the comparison is fair
    rclpy.init(args=[])
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        roles[role](rclpy.create_node(role, namespace=namespace), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
