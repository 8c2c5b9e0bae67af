"""A camera topic as the input of `uw-enhance live`."""

import os
import threading
import time
from collections.abc import Generator

import rclpy
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor

from uw_enhance.errors import InputError
from uw_enhance.live.source import Gap, InputFrame, Packet, Source
from uw_enhance.live.status import Status
from uw_enhance.media.encodings import MessageDecoder
from uw_enhance.ros.diagnostics import CameraDiagnostics, describe_timeout
from uw_enhance.ros.subscription import AdaptiveSubscription, Received, list_image_candidates

_SPIN_TIMEOUT_S, _MATCH_QOS_PERIOD_S, _IDLE_TIMEOUT_S = 0.05, 0.25, 3.0


class _TopicDecoder(MessageDecoder):
    def decode_packet(self, packet: Packet) -> list[InputFrame]:
        if packet.gap:
            self.resynchronize()
        frames = self.read_frames(packet.data)
        return [InputFrame(frame.decode_pixels, packet.arrival_s) for frame in frames]


class TopicSource(Source):
    """Subscribes to `topic` as the node does. rclpy must be initialized; `close` shuts it down."""

    def __init__(self, topic: str, status: Status) -> None:
        self._node = rclpy.create_node(
            f"uw_enhance_live_{os.getpid()}", start_parameter_services=False
        )
        try:
            topic = self._node.resolve_topic_name(topic)
        except (InvalidTopicNameException, rclpy._rclpy_pybind11.RCLError) as error:
            self.close()
            raise InputError(f"'{topic}' is not a valid topic name") from error
        super().__init__(f"ros:{topic}", status)
        self._executor, self._received = SingleThreadedExecutor(), list[Received]()
        self._executor.add_node(self._node)
        self._diagnostics = CameraDiagnostics()
        self._images = AdaptiveSubscription(
            self._node,
            list_image_candidates(topic),
            self._received.extend,
            self._diagnostics.record_lost,
        )
        self._node.create_timer(_MATCH_QOS_PERIOD_S, self._images.match_qos)

    def read_packets(self, stop: threading.Event) -> Generator[Packet]:
        decoder, last_arrival_s = _TopicDecoder(), time.monotonic()
        while not stop.is_set():
            self._executor.spin_once(_SPIN_TIMEOUT_S)
            while self._received:
                message, metadata = self._received.pop(0)
                publisher_count, last_arrival_s = self._images.publisher_count, time.monotonic()
                is_consecutive = self._diagnostics.record_received(metadata, publisher_count)
                gap = Gap.NONE if is_consecutive else Gap.LOSS
                yield Packet(decoder, message, last_arrival_s, gap)
            if time.monotonic() - last_arrival_s > _IDLE_TIMEOUT_S:
                self._status.report_no_input(describe_timeout(self._images))

    def close(self) -> None:
        self._node.destroy_node()
        rclpy.shutdown()
