"""The records and interfaces that all bag storage formats share."""

import io
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ruamel.yaml import YAML

MAX_TIME_NS = (1 << 63) - 1
# Receives one error message for each part of an input that cannot be read.
ErrorCallback = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Topic:
    """One topic record of one file. Topics compare by identity, because names can repeat."""

    name: str
    type_name: str
    definition: bytes = b""  # empty in bags recorded before ROS 2 Iron
    definition_encoding: str = ""
    type_hash: str = ""  # RIHS01 in ROS 2, MD5 in ROS 1
    qos: str = ""  # YAML, in the schema of the ROS release that recorded it
    serialization: str = "cdr"
    extras: dict[str, Any] = field(default_factory=dict)  # fields specific to the storage format


class Message(NamedTuple):
    """A serialized message. `time_ns` is the time of recording, not the header's stamp."""

    topic: Topic
    time_ns: int
    data: bytes
    publish_time_ns: int | None = None
    sequence: int = 0


@dataclass
class Statistics:
    """The message count of each topic in one file, and the first and last time of recording.

    `is_indexed` means that the values come from the file's index, so the file supports seeking.
    """

    counts: Counter[Topic] = field(default_factory=Counter)
    start_ns: int = MAX_TIME_NS
    end_ns: int = 0
    is_indexed: bool = False

    def add_message(self, message: Message) -> None:
        """Count `message`, and extend the time range to include it."""
        self.counts[message.topic] += 1
        self.start_ns = min(self.start_ns, message.time_ns)
        self.end_ns = max(self.end_ns, message.time_ns)


def format_yaml(tree: object) -> str:
    """Return `tree` as block-style YAML without aliases, as rosbag2 writes it."""
    yaml, text = YAML(typ="safe"), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.ignore_aliases = lambda *_: True
    yaml.dump(tree, text)
    return text.getvalue()


class FileReader(Protocol):
    """Reads one storage file, and reports each corrupt part to an `ErrorCallback`."""

    topics: list[Topic]
    embedded_metadata: str  # the copy of metadata.yaml that newer releases store in each file

    def read_statistics(self) -> Statistics | None:
        """Return the statistics from the file's index; None if it has no usable index."""

    def read_messages(
        self, topic_name: str | None = None, start_ns: int = 0, end_ns: int = MAX_TIME_NS
    ) -> Iterator[Message]:
        """Yield the messages in storage order. Only the newest iterator may be advanced.

        Args:
            topic_name: The only topic to read; None reads all.
            start_ns: The time to seek to if the file has an index. Earlier messages may still be
                yielded.
            end_ns: The time to stop at if the file has an index. Later messages may still be
                yielded.
        """

    def close(self) -> None: ...


class FileWriter(Protocol):
    """Writes one storage file. Each topic must be added before its first message."""

    def add_topic(self, topic: Topic) -> None: ...
    def write_message(self, message: Message) -> None: ...
    def finalize_file(self, version: int, distro: str, metadata: str) -> None:
        """Write the index, and embed rosbag2's metadata version, ROS distribution and YAML."""

    def close(self) -> None: ...
