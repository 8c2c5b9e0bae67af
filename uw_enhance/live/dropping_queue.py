"""The queue between two stages, which bounds the latency that a slow consumer can accumulate."""

import threading
import time
from collections import deque

# Lets a consumer catch up after a burst of two or three frames, and keeps a slow one current.
FRAME_MAX_WAIT_S = 0.07


class DroppingQueue[Item]:
    """A thread-safe FIFO that never blocks its producer.

    An item that has waited for more than `max_wait_s` is dropped, unless it is the newest.
    """

    def __init__(self, max_wait_s: float = FRAME_MAX_WAIT_S) -> None:
        self._max_wait_s, self._condition = max_wait_s, threading.Condition()
        self._items: deque[tuple[float, Item]] = deque()
        self._has_dropped = False

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item) -> None:
        """Append `item`."""
        with self._condition:
            self._items.append((time.monotonic(), item))
            self._drop_expired()
            self._condition.notify()

    def get(self, timeout_s: float = 0) -> tuple[Item | None, bool]:
        """Return the next item, or None after `timeout_s`, and whether items before it dropped."""
        with self._condition:
            if not self._condition.wait_for(lambda: self._items, timeout_s):
                return None, False
            self._drop_expired()
            has_dropped, self._has_dropped = self._has_dropped, False
            return self._items.popleft()[1], has_dropped

    def _drop_expired(self) -> None:
        while len(self._items) > 1 and time.monotonic() - self._items[0][0] > self._max_wait_s:
            self._items.popleft()
            self._has_dropped = True
