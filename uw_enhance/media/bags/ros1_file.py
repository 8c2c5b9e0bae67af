"""The reader and writer of ROS 1 bags."""

import functools
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import lz4.frame
from rosbags.interfaces import Connection
from rosbags.rosbag1 import Reader, ReaderError, Writer
from rosbags.rosbag1.reader import Header

from uw_enhance.errors import InputError
from uw_enhance.media.bags.records import (
    MAX_TIME_NS,
    ErrorCallback,
    FileReader,
    Message,
    Statistics,
    Topic,
)

_ERRORS = (ReaderError, AssertionError, OSError, RuntimeError, ValueError, struct.error)
# ROS 1's roslz4 reads only frames with independent blocks, a checksum and no stored size.
_compress_lz4 = functools.partial(
    lz4.frame.compress,
    block_size=lz4.frame.BLOCKSIZE_MAX1MB,
    block_linked=False,
    content_checksum=True,
    store_size=False,
)


class Ros1Reader:
    """A `FileReader` for the ROS 1 bag `path`, which must have an index.

    Attributes:
        compression: The chunk compression: "bz2", "lz4" or "none".
    """

    def __init__(self, path: Path, on_error: ErrorCallback) -> None:
        self._path, self._on_error, self._reader = path, on_error, Reader(path)
        try:
            self._reader.open()
        except _ERRORS as error:
            advice = "if it is truncated, run 'rosbag reindex' on a copy"
            raise InputError(f"{path} is not a complete ROS 1 bag ({error}): {advice}") from error
        self._topics_by_id = {
            connection.id: Topic(
                connection.topic,
                connection.msgtype,
                connection.msgdef.data.encode(),
                type_hash=connection.digest,
                serialization="ros1",
                extras=connection.ext._asdict(),
            )
            for connection in self._reader.connections
        }
        self.topics = list(self._topics_by_id.values())
        self.compression, self.embedded_metadata = "none", ""
        if self._reader.chunk_infos:
            with path.open("rb") as file:
                file.seek(self._reader.chunk_infos[0].pos)
                self.compression = Header.read(file).get_string("compression")

    def read_statistics(self) -> Statistics:
        counts = {
            topic: len(self._reader.indexes[key]) for key, topic in self._topics_by_id.items()
        }
        return Statistics(Counter(counts), self._reader.start_time, self._reader.end_time - 1, True)

    def read_messages(
        self, topic_name: str | None = None, start_ns: int = 0, end_ns: int = MAX_TIME_NS
    ) -> Iterator[Message]:
        reader, time_ns = self._reader, 0
        selected = [item for item in reader.connections if topic_name in (None, item.topic)]
        while selected:
            try:
                for connection, time_ns, data in reader.messages(selected, start_ns, end_ns):
                    yield Message(self._topics_by_id[connection.id], time_ns, data)
                return
            except _ERRORS:
                # Resume at the end of the chunk that contains the next message.
                lost_ns = max(time_ns + 1, start_ns)
                ends = [chunk.end_time for chunk in reader.chunk_infos if chunk.end_time > lost_ns]
                start_ns = min(ends, default=reader.end_time)
                self._on_error(f"{self._path}: messages from {lost_ns} to {start_ns} ns are lost")
                if not ends:
                    return

    def close(self) -> None:
        self._reader.close()


class Ros1Writer:
    """A `FileWriter` for the ROS 1 bag `path`, with the compression of the ROS 1 `source`."""

    def __init__(self, path: Path, source: FileReader) -> None:
        assert isinstance(source, Ros1Reader)
        self._writer = Writer(path)
        if source.compression != "none":
            self._writer.set_compression(Writer.CompressionFormat[source.compression.upper()])
        if source.compression == "lz4":
            self._writer.compressor = _compress_lz4
        self._writer.open()
        self._connections: dict[Topic, Connection] = {}

    def add_topic(self, topic: Topic) -> None:
        # A restarted node creates an identical connection, which rosbags rejects as a duplicate.
        matches = (item for key, item in self._connections.items() if vars(key) == vars(topic))
        definition = topic.definition.decode()
        self._connections[topic] = next(matches, None) or self._writer.add_connection(
            topic.name, topic.type_name, msgdef=definition, md5sum=topic.type_hash, **topic.extras
        )

    def write_message(self, message: Message) -> None:
        self._writer.write(self._connections[message.topic], message.time_ns, message.data)

    def finalize_file(self, version: int, distro: str, metadata: str) -> None:
        self._writer.close()

    def close(self) -> None:
        self._writer.abort()
