"""One camera's subscriptions, publishers and diagnostics, around its `CameraPipeline`."""

import math
import posixpath
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from uw_enhance.camera.pipeline import CameraPipeline, Output
from uw_enhance.errors import InputError, describe_missing_module
from uw_enhance.media import topics
from uw_enhance.media.encodings import MessageDecoder, SourceFrame
from uw_enhance.options import NodeOptions
from uw_enhance.ros.backlog import BacklogPolicy
from uw_enhance.ros.diagnostics import CameraDiagnostics
from uw_enhance.ros.messages import build_message, get_message_class, is_type_available
from uw_enhance.ros.send_queue import SendQueueGuard
from uw_enhance.ros.subscription import AdaptiveSubscription, Received, list_image_candidates
from uw_enhance.stream import Stream

_PREVIEW_TOPIC = "enhanced/preview/compressed"
_LOG_PERIOD_S = 5.0
_QUEUE_DEPTH, _VIDEO_QUEUE_DEPTH = 5, 30  # a lost video packet also loses those that follow it


class CameraHandler:
    """Publishes the outputs of the camera in `namespace`, which is relative to that of `node`.

    All cameras share `backlog` and `send_queue`. Frames arrive on the executor's thread.
    The public methods may be called from another.

    Attributes:
        pipeline: The camera's pipeline. Its options are the node's.
        topic: The absolute name of the raw image topic, after remapping.
    """

    def __init__(
        self,
        node: Node,
        namespace: str,
        stream: Stream,
        parameters: NodeOptions,
        backlog: BacklogPolicy,
        send_queue: SendQueueGuard,
    ) -> None:
        self._node, self._parameters, self._backlog = node, parameters, backlog
        self.pipeline = CameraPipeline(stream, parameters, build_message, self._on_inference_error)
        self.topic: str = node.resolve_topic_name(posixpath.join(namespace, "image_raw"))
        info_name = posixpath.join(namespace, "camera_info")
        self._info_topics = [node.resolve_topic_name(info_name)]
        if self._info_topics == [node.resolve_topic_name(info_name, only_expand=True)]:
            self._info_topics.insert(0, topics.get_info_topic(self.topic))  # it is not remapped
        self._lock = threading.Lock()  # held while the subscriptions or the publishers are in use
        self._subscriptions: list[AdaptiveSubscription] = []  # images, then camera_info
        self._send_queue = send_queue
        self._next_preview_s = 0.0
        self._last_logged_s: dict[str, float] = {}
        # Reliable QoS matches both kinds of subscriber. A full queue drops; it does not block.
        self._publishers = {
            topic: node.create_publisher(
                get_message_class(type_name),
                posixpath.join(namespace, topic),
                _VIDEO_QUEUE_DEPTH if topic in topics.VIDEO_TOPICS.values() else _QUEUE_DEPTH,
            )
            for topic, type_name in topics.OUTPUT_TOPIC_TYPES.items()
            if is_type_available(type_name)
        }

    def activate(self) -> None:
        """Reset the diagnostics, and subscribe to the camera."""
        images = list_image_candidates(self.topic, self._parameters.transport)
        infos = [(topic, topics.CAMERA_INFO_TYPE) for topic in self._info_topics]
        with self._lock:
            self._diagnostics, self._has_logged_frame = CameraDiagnostics(), False
            self.pipeline.decoder = MessageDecoder()
            self._subscriptions = [
                AdaptiveSubscription(
                    self._node, images, self._on_images, self._diagnostics.record_lost
                ),
                AdaptiveSubscription(self._node, infos, self._on_infos),
            ]

    def deactivate(self) -> None:
        """Wait for the frame in progress, and unsubscribe."""
        with self._lock:
            subscriptions, self._subscriptions = self._subscriptions, []
        for subscription in subscriptions:
            subscription.close()

    def close(self) -> None:
        """Deactivate, close the stream and destroy the publishers."""
        self.deactivate()
        self.pipeline.stream.close()
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def match_qos(self) -> None:
        """Adapt the subscriptions to the camera's current publishers."""
        with self._lock:
            for subscription in self._subscriptions:
                subscription.match_qos()

    def set_parameters(self, parameters: NodeOptions) -> None:
        """Apply `parameters` from the next frame."""
        self._parameters = self.pipeline.options = parameters

    def replace_stream(self, stream: Stream) -> None:
        """Use `stream` from the next frame, and close the previous stream."""
        with self._lock:
            previous, self.pipeline.stream = self.pipeline.stream, stream
            self.pipeline.failure_count = 0
        previous.close()  # waits for its inference thread, so the lock must not be held

    def build_status(self, link_warning: str | None) -> DiagnosticStatus:
        """Return the camera's entry for `/diagnostics`, and log each warning that is new in it."""
        status = DiagnosticStatus(level=DiagnosticStatus.OK, message="inactive")
        with self._lock:
            if self._subscriptions:
                if link_warning:
                    self._diagnostics.record_issue("slow_link", DiagnosticStatus.WARN, link_warning)
                enhancer = self.pipeline.stream.enhancer
                status = self._diagnostics.build_status(self._subscriptions[0], enhancer)
                for warning in self._diagnostics.new_warnings:
                    self._node.get_logger().warning(f"{self.topic}: {warning}")
        status.name, status.hardware_id = f"{self._node.get_name()}: {self.topic}", self.topic
        return status

    def _report_error(self, kind: str, text: str) -> None:
        self._diagnostics.record_issue(kind, DiagnosticStatus.ERROR, text)
        if time.monotonic() >= self._last_logged_s.get(kind, -math.inf) + _LOG_PERIOD_S:
            self._last_logged_s[kind] = time.monotonic()
            self._node.get_logger().warning(f"{self.topic}: {text}")

    @contextmanager
    def _catch_errors(self) -> Iterator[None]:
        """Report an error in one message, which must not stop the node."""
        try:
            yield
        except InputError as error:
            self._report_error("malformed", f"malformed message: {error}")
        except ModuleNotFoundError as error:
            self._report_error("missing", describe_missing_module(error.name or "") or repr(error))
        except Exception as error:
            self._report_error("failed", f"frame not published: {error!r}")

    def _on_inference_error(self, error: Exception) -> None:
        self._report_error("failed", f"inference failed; publishing frames unenhanced: {error}")

    def _on_infos(self, batch: list[Received]) -> None:
        with self._lock:
            if self._subscriptions:
                self._process_infos(batch)

    def _process_infos(self, batch: list[Received]) -> None:
        for info, _ in batch:
            self._publish_outputs(self.pipeline.process_info(info))

    def _on_images(self, batch: list[Received]) -> None:
        with self._lock:
            if not self._subscriptions:
                return
            self._backlog.record_batch_start(batch[0][1].get("received_timestamp") or 0)
            for received in batch:
                with self._catch_errors():
                    self._process_message(received, is_newest=received is batch[-1])
            self._backlog.record_batch_end(time.time_ns())

    def _process_message(self, received: Received, is_newest: bool) -> None:
        (message, metadata), decoder = received, self.pipeline.decoder
        received_ns = metadata.get("received_timestamp") or time.time_ns()
        if not self._diagnostics.record_received(metadata, self._subscriptions[0].publisher_count):
            decoder.resynchronize()
        frames = decoder.read_frames(message)
        self._diagnostics.record_keyframe_wait(decoder.is_waiting_for_keyframe)
        for frame in frames:
            is_outdated = not is_newest or frame is not frames[-1]
            if is_outdated and self._backlog.should_drop(received_ns, time.time_ns()):
                self._diagnostics.counts["dropped"] += 1
                self._send_queue.record_dropped_frame()
            else:
                self._process_frame(frame, received_ns)

    def _process_frame(self, frame: SourceFrame, received_ns: int) -> None:
        if not self._has_logged_frame:
            text = f"first frame on {self._subscriptions[0].topic}: {frame.describe_format()}"
            self._has_logged_frame = True
            self._node.get_logger().info(text)
        self._process_infos(self._subscriptions[1].take_queued())
        requested = self._select_topics()
        self._publish_outputs(self.pipeline.process_frame(frame, requested, received_ns))
        if requested != [topics.CAMERA_INFO_TOPIC]:
            self._diagnostics.record_published((time.time_ns() - received_ns) * 1e-9)
        for kind, warning in self.pipeline.warnings.items():
            self._diagnostics.record_issue(kind, DiagnosticStatus.WARN, warning)

    def _select_topics(self) -> list[str]:
        """Return `camera_info` and the topics with subscribers. Slow encodings come last."""
        selected = [
            topic
            for topic, publisher in self._publishers.items()
            if topic == topics.CAMERA_INFO_TOPIC or publisher.get_subscription_count()
        ]
        if _PREVIEW_TOPIC in selected:
            now_s, period_s = time.monotonic(), 1 / self._parameters.preview_rate_hz
            if now_s >= self._next_preview_s - period_s * 0.05:  # tolerates jitter in arrival
                self._next_preview_s = max(self._next_preview_s, now_s - period_s / 2) + period_s
            else:
                selected.remove(_PREVIEW_TOPIC)
        return sorted(selected, key=lambda topic: ("video" in topic, topic.endswith("/compressed")))

    def _publish_outputs(self, outputs: Iterable[Output]) -> None:
        for topic, message in outputs:
            self._send_queue.publish_message(self._publishers[topic], message)
