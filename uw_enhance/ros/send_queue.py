"""Keeps a subscriber behind a slow link from stalling `publish` for all other subscribers.

Fast DDS sends on the publishing thread. If its UDP socket blocks, the slowest link sets the rate of
every subscriber. If it never blocks, a frame that exceeds the socket's buffer loses fragments even
on a fast link. The node's profile makes the socket non-blocking, and this module lets it block
while the link keeps up. DDS has no interface for either, so it acts on the socket itself.
"""

import fcntl
import os
import socket
import sys
import termios
import time
from collections import Counter
from contextlib import suppress

import psutil
from rclpy.publisher import Publisher

from uw_enhance.camera.output_messages import RosMessage

_MAX_BLOCKING_S = 0.1  # per message
_PROBE_S = 0.003
# Fractions of the send buffer after `publish`: fragments were probably dropped; the link is in use.
_OVERFLOW_FRACTION, _IN_USE_FRACTION = 0.75, 0.1


class SendQueueGuard:
    """Publishes the messages of one process. Call all its methods from one thread."""

    def __init__(self) -> None:
        self._sockets: list[socket.socket] = []  # duplicates of the middleware's
        self._blocking_sockets: list[socket.socket] = []
        self._is_slow = False
        self._topic_bytes: Counter[str] = Counter()  # published into a filled queue
        self._subscriber_counts: dict[str, int] = {}

    def publish_message(self, publisher: Publisher, message: RosMessage) -> None:
        """Publish `message`, and decide whether later messages may wait for the link."""
        topic, count = publisher.topic_name, publisher.get_subscription_count()
        if self._subscriber_counts.get(topic) != count:  # the slowest link may have changed
            self._subscriber_counts[topic] = count
            self._stop_blocking(is_slow=False)
        start_s = time.monotonic()
        publisher.publish(message)
        if self._blocking_sockets and time.monotonic() - start_s > _MAX_BLOCKING_S:
            self._stop_blocking(is_slow=True)
        fraction = _IN_USE_FRACTION if self._blocking_sockets else _OVERFLOW_FRACTION
        if filled := [udp for udp in self._sockets if _is_filled(udp, fraction)]:
            image = getattr(message, "image", None) or getattr(message, "map", message)
            byte_count = len(getattr(image, "data", ()))
            self._topic_bytes[topic] += byte_count
            if not (self._is_slow or self._blocking_sockets):
                self._probe_link(filled, byte_count)

    def record_dropped_frame(self) -> None:
        """Stop waiting for the link, because the node has fallen behind its camera."""
        if self._blocking_sockets:
            self._stop_blocking(is_slow=True)

    def collect_slow_topics(self) -> list[str]:
        """Return the topics that met a slow link since the previous call, the largest first.

        Call it periodically. It also finds the sockets.
        """
        topic_bytes, self._topic_bytes = self._topic_bytes, Counter()
        if not topic_bytes:
            self.close()
            # A sandbox may hide /proc/net, and the middleware may have just closed a socket.
            with suppress(OSError, psutil.Error):
                for connection in psutil.Process().net_connections("udp"):
                    self._sockets.append(socket.socket(fileno=os.dup(connection.fd)))
        return [topic for topic, _ in topic_bytes.most_common()] if self._is_slow else []

    def close(self) -> None:
        """Restore the sockets' mode, and release them."""
        self._stop_blocking(is_slow=False)
        while self._sockets:
            self._sockets.pop().close()

    def _probe_link(self, filled: list[socket.socket], byte_count: int) -> None:
        """Start blocking if the `filled` queues drain fast enough for `byte_count` bytes."""
        start_s, before = time.monotonic(), sum(map(_get_queued_bytes, filled))
        time.sleep(_PROBE_S)
        after = sum(map(_get_queued_bytes, filled))
        bytes_per_s = (before - after) / (time.monotonic() - start_s)
        self._is_slow = after > 0 and bytes_per_s * _MAX_BLOCKING_S < byte_count
        if not self._is_slow:
            self._blocking_sockets = filled
            for udp in filled:
                udp.setblocking(True)

    def _stop_blocking(self, is_slow: bool) -> None:
        for udp in self._blocking_sockets:
            udp.setblocking(False)
        self._blocking_sockets, self._is_slow = [], is_slow


def _get_queued_bytes(udp: socket.socket) -> int:
    return int.from_bytes(fcntl.ioctl(udp, termios.TIOCOUTQ, bytes(4)), sys.byteorder)


def _is_filled(udp: socket.socket, fraction: float) -> bool:
    return _get_queued_bytes(udp) >= fraction * udp.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
