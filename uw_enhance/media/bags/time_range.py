"""`TimeRangeFilter`: the messages of a bag that a recording of only one time range would have."""

import re
from collections.abc import Iterator
from itertools import takewhile

from uw_enhance.media.bags.records import FileReader, Message, Topic

_TRANSFORMS_TYPE = "tf2_msgs/msg/TFMessage"  # several nodes latch theirs on one topic


def _is_latched(topic: Topic) -> bool:
    is_transient_local = re.search(r"durability: *(1\b|transient_local)", topic.qos)
    return bool(is_transient_local) or topic.extras.get("latching") in (1, "1", "true")


class TimeRangeFilter:
    """Selects the messages recorded from `start_ns` until before `end_ns`, file by file.

    The state of each latched topic at `start_ns`, such as the static transforms, comes first.

    Attributes:
        is_finished: Whether a file was after the range, so that the remaining ones are too.
    """

    def __init__(self, start_ns: int, end_ns: int) -> None:
        self._start_ns, self._end_ns, self.is_finished = start_ns, end_ns, False
        self._latched: dict[tuple[str, bytes], Message] = {}

    def read_messages(self, reader: FileReader) -> Iterator[Message]:
        """Yield the selected messages of `reader`, which is the bag's next file."""
        if (statistics := reader.read_statistics()) and statistics.start_ns >= self._end_ns:
            self.is_finished = bool(statistics.counts.total())
            return
        for name in dict.fromkeys(topic.name for topic in reader.topics if _is_latched(topic)):
            messages = reader.read_messages(name, 0, self._start_ns)
            for message in takewhile(lambda item: item.time_ns < self._start_ns, messages):
                is_cumulative = message.topic.type_name == _TRANSFORMS_TYPE
                key = name, bytes(message.data) if is_cumulative else b""
                self._latched.pop(key, None)  # moves a repeated message to the end
                self._latched[key] = message
        for message in reader.read_messages(None, self._start_ns, self._end_ns):
            if self._start_ns <= message.time_ns < self._end_ns:
                for latched in self._latched.values():
                    yield latched._replace(time_ns=self._start_ns)
                self._latched.clear()
                yield message
