"""The warning that names a slow network link, its topic and its subscribers."""

import time

import psutil
from rclpy.node import Node

_HOST_ID = slice(0, 4)  # of an endpoint's GID: in Fast DDS, the vendor and then the host


class LinkMonitor:
    """Measures the network interfaces. Call `describe_slow_link` periodically."""

    def __init__(self, node: Node) -> None:
        self._node, self._time_s = node, 0.0
        self._sent_bytes: dict[str, int] = {}

    def describe_slow_link(self, topics: list[str]) -> str | None:
        """Return the warning for `SendQueueGuard`'s slow `topics`; None if there are none."""
        rates = self._measure_interface_rates()
        if not topics or not rates:
            return None
        interface = max(rates, key=rates.__getitem__)
        topic, subscribers = self._find_cause(topics)
        return (
            f"slow link: {interface} carries {rates[interface] / 1e6:.0f} Mbit/s, too little for "
            f"{topic} to {', '.join(subscribers)}. Across a tether, subscribe to enhanced/video or "
            "enhanced/preview/compressed"
        )

    def _measure_interface_rates(self) -> dict[str, float]:
        """Return the bit rate that each network interface has sent since the previous call."""
        previous, previous_s, self._time_s = self._sent_bytes, self._time_s, time.monotonic()
        try:
            counters = psutil.net_io_counters(pernic=True)
        except OSError:  # a sandbox may hide /proc/net
            return {}
        self._sent_bytes = {name: counter.bytes_sent for name, counter in counters.items()}
        return {
            name: 8 * (self._sent_bytes[name] - previous[name]) / (self._time_s - previous_s)
            for name in self._sent_bytes.keys() & previous.keys()
        }

    def _find_cause(self, topics: list[str]) -> tuple[str, list[str]]:
        """Return the first of `topics` that has subscribers on other hosts, and their names.

        If none has, as with a container on this host, return the first with all its subscribers.
        """
        own_name = self._node.get_name(), self._node.get_namespace()
        own_hosts = [
            publisher.endpoint_gid[_HOST_ID]
            for publisher in self._node.get_publishers_info_by_topic(topics[0])
            if (publisher.node_name, publisher.node_namespace) == own_name
        ]
        for excluded_hosts in (own_hosts, []):
            for topic in topics:
                if names := {
                    f"{subscriber.node_namespace.rstrip('/')}/{subscriber.node_name}"
                    for subscriber in self._node.get_subscriptions_info_by_topic(topic)
                    if subscriber.endpoint_gid[_HOST_ID] not in excluded_hosts
                }:
                    return topic, sorted(names)
        return topics[0], ["a subscriber that has left"]
