"""The decision whether to process or to drop a frame when a newer one is already queued."""

_MAX_WAIT_NS, _IDLE_WINDOW_NS = 200_000_000, 1_000_000_000


class BacklogPolicy:
    """Lets a node with spare time catch up after a burst, and keeps an overloaded node current.

    Retransmission and a busy CPU deliver frames in bursts, even if the node is faster than its
    cameras on average. All cameras share one instance, because they share one thread. Times are in
    nanoseconds of the system clock, as the middleware's are.
    """

    def __init__(self) -> None:
        self._busy_until_ns = self._last_idle_ns = 0

    def record_batch_start(self, received_ns: int) -> None:
        """Record that the node starts on messages of which the oldest arrived at `received_ns`."""
        if received_ns > self._busy_until_ns:
            self._last_idle_ns = received_ns

    def record_batch_end(self, now_ns: int) -> None:
        """Record that the node has finished those messages at `now_ns`."""
        self._busy_until_ns = now_ns

    def should_drop(self, received_ns: int, now_ns: int) -> bool:
        """Return whether to drop a frame that arrived at `received_ns`, and is not the newest."""
        return now_ns - received_ns > _MAX_WAIT_NS or now_ns - self._last_idle_ns > _IDLE_WINDOW_NS
