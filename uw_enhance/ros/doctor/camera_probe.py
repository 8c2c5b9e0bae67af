"""The camera checks of `uw-enhance doctor`, which subscribe as the node does."""

import os
import statistics
import time
from collections.abc import Callable, Iterator

import rclpy
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node

from uw_enhance.camera.output_messages import RosMessage
from uw_enhance.enhancer import Enhancer
from uw_enhance.errors import InputError, describe_missing_module
from uw_enhance.media import topics
from uw_enhance.media.encodings import (
    MessageDecoder,
    SourceFrame,
    describe_size_mismatch,
    get_video_codec,
)
from uw_enhance.ros.dds import describe_transport_fix
from uw_enhance.ros.diagnostics import CameraDiagnostics, describe_timeout
from uw_enhance.ros.doctor.checks import CheckResult
from uw_enhance.ros.subscription import AdaptiveSubscription, Received


def probe_cameras(
    enhancer: Enhancer, topic: str | None, duration_s: float
) -> Iterator[CheckResult]:
    """Check the cameras, time `enhancer` on their frames, and shut down rclpy.

    `topic` and `duration_s` are those of `run_checks`.
    """
    node = rclpy.create_node("uw_enhance_doctor")
    try:
        raw_topic = node.resolve_topic_name(topic) if topic else None
        requested = {raw_topic, *(f"{raw_topic}/{name}" for name in topics.TRANSPORT_TYPES)}
        _spin_until(node, duration_s, lambda: requested.intersection(_find_camera_topics(node)))
        available = _find_camera_topics(node)
        selected = [name for name in available if not topic or name in requested]
        if not selected:
            text = f"no publisher of images on {raw_topic or 'any topic'}"
            text += f" in domain {os.environ.get('ROS_DOMAIN_ID', '0')}: "
            text += f"found {', '.join(available)}" if available else "start the camera driver"
            yield "error", f"{text}. Check ROS_DOMAIN_ID, and give the node the camera's namespace"
        for name in topics.drop_compressed_duplicates(selected):
            yield from _check_topic(node, enhancer, name, duration_s)
    except (InvalidTopicNameException, rclpy._rclpy_pybind11.RCLError) as error:
        raise InputError(f"'{topic}' is not a valid topic name") from error
    finally:
        node.destroy_node()
        rclpy.shutdown()


def _spin_until(node: Node, timeout_s: float, condition: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + timeout_s
    while time.monotonic() < deadline_s and not condition():
        rclpy.spin_once(node, timeout_sec=0.05)


def _find_camera_topics(node: Node) -> list[str]:
    return [
        name
        for name, type_names in node.get_topic_names_and_types()
        if any(topics.is_camera_topic(name, type_name) for type_name in type_names)
        and node.count_publishers(name)
    ]


def _check_topic(
    node: Node, enhancer: Enhancer, topic: str, duration_s: float
) -> Iterator[CheckResult]:
    diagnostics, received_messages = CameraDiagnostics(), list[RosMessage]()

    def on_images(batch: list[Received]) -> None:
        for message, metadata in batch:
            if not get_video_codec(message):  # only video needs more than the latest message
                received_messages.clear()
            received_messages.append(message)
            diagnostics.record_received(metadata)

    candidates = [(topic, type_name) for type_name in topics.TRANSPORT_TYPES.values()]
    images = AdaptiveSubscription(node, candidates, on_images, diagnostics.record_lost)
    _spin_until(node, duration_s, lambda: False)
    images.close()
    yield "ok", f"{topic} is published with {images.reliability_text} QoS, which the node matches"
    if not (raw_topic := topics.get_base_topic(topic)).endswith("/image_raw"):
        yield (
            "warning",
            f"the node subscribes to image_raw: launch it with image_topic:={raw_topic}",
        )
    if not received_messages:
        yield "error", describe_timeout(images)
        return
    counts, times_s = diagnostics.counts, diagnostics.received_times_s
    received, lost = counts["received"], max(counts["missed"], counts["lost"])
    if lost > max(1, received // 20):
        yield "error", f"{lost} of {lost + received} frames were lost: {describe_transport_fix()}"
    rate_hz = (len(times_s) - 1) / (times_s[-1] - times_s[0]) if received > 1 else 1 / duration_s
    yield from _check_messages(enhancer, received_messages, rate_hz)


def _check_messages(
    enhancer: Enhancer, messages: list[RosMessage], rate_hz: float
) -> Iterator[CheckResult]:
    decoder, frames, start_s = MessageDecoder(), list[SourceFrame](), time.perf_counter()
    try:
        for message in messages:
            frames = decoder.read_frames(message) or frames
        decoding_s = (time.perf_counter() - start_s) / len(messages)
        if frames:
            frames[-1].decode_pixels()
    except InputError as error:
        yield "error", f"cannot decode a frame: {error}. Use an encoding listed in docs/node.md"
        return
    except ModuleNotFoundError as error:
        yield "error", f"cannot decode video: {describe_missing_module(error.name or '')}"
        return
    if not frames:
        yield "error", "the video had no keyframe: set the camera's keyframe interval to about 1 s"
        return
    if warning := describe_size_mismatch(frames[-1].message):
        yield "warning", warning
    stream, durations_s = enhancer.stream(), []
    for index in range(9):
        start_s = time.perf_counter()
        stream(frames[-1].decode_pixels(), index / 30)
        durations_s.append(time.perf_counter() - start_s)
    frame_s = decoding_s + statistics.median(durations_s)
    text = f"{frames[-1].describe_format()} at {rate_hz:.1f} Hz"
    text += f"; lite takes {1e3 * frame_s:.1f} ms per frame"
    if frame_s * rate_hz < 1:
        yield "ok", text
    else:
        yield "error", f"{text}, which is too slow: lower the size or the rate, or use a GPU"
