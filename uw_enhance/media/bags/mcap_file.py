"""The reader and writer of MCAP files. The reader recovers truncated and corrupt files."""

import io
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import lz4.frame
import zstandard
from mcap import records
from mcap.exceptions import InvalidMagic, McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.summary import Summary
from mcap.writer import CompressionType, Writer
from rosbags.typesys.msg import denormalize_msgtype, normalize_msgtype

from uw_enhance.errors import InputError
from uw_enhance.media.bags.records import (
    MAX_TIME_NS,
    ErrorCallback,
    FileReader,
    Message,
    Statistics,
    Topic,
)

# The mcap library propagates the exceptions of its parsers and decompressors.
_ERRORS = (McapError, ValueError, RuntimeError, OverflowError, struct.error, zstandard.ZstdError)
_CHUNK_HEADER = struct.Struct("<BQQQQII")  # the fields before the compression name
_QOS_KEY, _HASH_KEY, _YAML_KEY = "offered_qos_profiles", "topic_type_hash", "serialized_metadata"
_MD5_KEY = "md5sum"
_CHUNK_BYTES = 768 << 10  # as in rosbag2; a 640×480 frame then fills a chunk without reallocation


def _recover_chunk(data: bytes) -> Iterator[records.McapRecord]:
    """Yield the complete records in `data`, if it is the start of a truncated chunk."""
    with suppress(*_ERRORS):
        opcode, *_, name_length = _CHUNK_HEADER.unpack_from(data)
        if opcode == Opcode.CHUNK:
            end = _CHUNK_HEADER.size + name_length
            compression, body = data[_CHUNK_HEADER.size : end], data[end + 8 :]
            if compression == b"zstd":
                body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
            elif compression == b"lz4":
                body = lz4.frame.LZ4FrameDecompressor().decompress(body)
            yield from StreamReader(_ExactReader(io.BytesIO(body)), skip_magic=True).records


class _ExactReader(io.BufferedReader):
    """Raises on a short read, which the mcap library would accept as a complete record."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size and len(data) < size:
            raise McapError("the file ends inside a record")
        return data


class McapReader:
    """A `FileReader` for the MCAP file `path`. `complete_topic` is applied to each topic.

    Attributes:
        profile: The header's profile, such as "ros1" or "ros2".
        auxiliary_records: The attachments and user metadata that `read_messages` has read.
        compression: The chunk compression: "zstd", "lz4" or "".
        has_checksums: Whether the chunks have CRCs.
    """

    def __init__(
        self, path: Path, on_error: ErrorCallback, complete_topic: Callable[[Topic], Topic]
    ) -> None:
        self._path, self._on_error, self._complete_topic = path, on_error, complete_topic
        self._file = _ExactReader(path.open("rb", buffering=0))
        self._channels: dict[int, Topic] = {}
        self._schemas: dict[int, records.Schema] = {}
        self.auxiliary_records: list[records.Attachment | records.Metadata] = []
        self.compression, self.embedded_metadata, self.has_checksums = "", "", True
        self.profile = "ros2"
        try:
            self._summary = self._read_summary()
        except InvalidMagic as error:
            self._file.close()
            raise InputError(f"{path} is not an MCAP file") from error
        except (*_ERRORS, OSError):  # without a summary, scan the file for its topics
            self._summary = Summary()
            for record in self._read_records(lambda error: None):
                self._register_record(record)
        self.topics = list(self._channels.values())
        self._file.seek(0)
        with suppress(*_ERRORS):
            head = islice(StreamReader(self._file, emit_chunks=True).records, 8)
            if isinstance(header := next(head), records.Header):
                self.profile = header.profile
            chunk = next((record for record in head if isinstance(record, records.Chunk)), None)
            self.has_checksums = bool(chunk and chunk.uncompressed_crc)

    def _read_summary(self) -> Summary:
        reader = SeekingReader(self._file)
        summary = reader.get_summary()
        if summary is None or not summary.channels:
            raise McapError("no summary")
        self.compression = next((chunk.compression for chunk in summary.chunk_indexes), "")
        for record in (*summary.schemas.values(), *summary.channels.values()):
            self._register_record(record)
        for record in reader.iter_metadata():
            self._register_record(record)
        return summary

    def _register_record(self, record: records.McapRecord) -> None:
        if isinstance(record, records.Schema):
            self._schemas[record.id] = record
        elif isinstance(record, records.Channel) and record.id not in self._channels:
            schema = self._schemas.get(record.schema_id) or records.Schema(0, b"", "", "")
            type_hash, qos = (record.metadata.get(key, "") for key in (_HASH_KEY, _QOS_KEY))
            type_name = schema.name
            if record.message_encoding == "ros1":
                type_name, type_hash = (
                    normalize_msgtype(type_name),
                    record.metadata.get(_MD5_KEY, ""),
                )
            type_fields = type_name, schema.data, schema.encoding, type_hash
            topic = Topic(record.topic, *type_fields, qos, record.message_encoding, record.metadata)
            self._channels[record.id] = self._complete_topic(topic)
        elif isinstance(record, records.Metadata):
            self.embedded_metadata = record.metadata.get(_YAML_KEY, self.embedded_metadata)

    def _read_records(
        self, on_error: ErrorCallback, offset: int = 0, limit: int | None = None
    ) -> Iterator[records.McapRecord]:
        """Yield up to `limit` top-level records from byte `offset`, with chunks expanded."""
        self._file.seek(offset)
        reader = StreamReader(self._file, skip_magic=offset > 0, emit_chunks=True)
        try:
            for record in islice(reader.records, limit):
                if isinstance(record, records.Chunk):
                    self.compression = record.compression
                    # The messages of an uncompressed chunk are then views, not copies.
                    record.data = memoryview(record.data)  # type: ignore[assignment]
                    try:
                        yield from breakup_chunk(record, validate_crc=True)
                    except (*_ERRORS, MemoryError):
                        span = f"{record.message_start_time} to {record.message_end_time} ns"
                        on_error(f"{self._path}: the messages from {span} are corrupt, and lost")
                else:
                    yield record
                offset = self._file.tell()
        except (*_ERRORS, MemoryError):
            self._file.seek(offset)
            size = self._path.stat().st_size
            tail_size = max(0, min(size - offset, 1 << 28))
            yield from _recover_chunk(self._file.read(tail_size))
            on_error(
                f"{self._path} is truncated or corrupt after byte {offset} of {size}: "
                "only the messages before the error were recovered"
            )

    def read_statistics(self) -> Statistics | None:
        stored = self._summary.statistics
        if not (stored and stored.channel_message_counts and self._summary.chunk_indexes):
            return None
        counts = Counter(stored.channel_message_counts)
        by_topic = Counter({topic: counts[key] for key, topic in self._channels.items()})
        return Statistics(by_topic, stored.message_start_time, stored.message_end_time, True)

    def read_messages(
        self, topic_name: str | None = None, start_ns: int = 0, end_ns: int = MAX_TIME_NS
    ) -> Iterator[Message]:
        selected = {
            key for key, topic in self._channels.items() if topic_name in (None, topic.name)
        }
        source = self._read_records(self._on_error)
        if (topic_name or start_ns or end_ns < MAX_TIME_NS) and self._summary.chunk_indexes:
            # The attachments and user metadata apply to any time range.
            offsets = [index.offset for index in self._summary.metadata_indexes if not topic_name]
            offsets += [item.offset for item in self._summary.attachment_indexes if not topic_name]
            offsets += [
                chunk.chunk_start_offset
                for chunk in self._summary.chunk_indexes
                if chunk.message_end_time >= start_ns
                and chunk.message_start_time < end_ns
                # A chunk that has no message index may contain any channel.
                and selected.intersection(chunk.message_index_offsets or selected)
            ]
            source = chain.from_iterable(
                self._read_records(self._on_error, offset, limit=1) for offset in offsets
            )
        orphan_count, self.auxiliary_records = 0, []
        for record in source:
            match record:
                case records.Message(channel_id, time_ns, data) if channel_id in selected:
                    topic = self._channels[channel_id]
                    if len(data) < _CHUNK_BYTES:  # a small view would keep its chunk in memory
                        data = bytes(data)
                    yield Message(topic, time_ns, data, record.publish_time, record.sequence)
                case records.Message(channel_id) if channel_id not in self._channels:
                    orphan_count += 1
                case records.Attachment():
                    self.auxiliary_records.append(record)
                case records.Metadata() if _YAML_KEY not in record.metadata:
                    self.auxiliary_records.append(record)
        if orphan_count:
            self._on_error(f"{self._path}: {orphan_count} messages with no channel record are lost")

    def close(self) -> None:
        self._file.close()


class McapWriter:
    """A `FileWriter` for the MCAP file `path`.

    An MCAP `source` provides the profile, compression, checksum setting and auxiliary records.
    """

    def __init__(self, path: Path, source: FileReader) -> None:
        self._source = source if isinstance(source, McapReader) else None
        compression = CompressionType[(self._source and self._source.compression.upper()) or "NONE"]
        has_checksums = not self._source or self._source.has_checksums
        self._file = path.open("xb")
        self._writer = Writer(
            self._file, _CHUNK_BYTES, compression=compression, enable_crcs=has_checksums
        )
        self._profile = self._source.profile if self._source else "ros2"
        self._writer.start(self._profile)
        self._schemas: dict[tuple[str, str, bytes], int] = {}
        self._channels: dict[Topic, int] = {}

    def add_topic(self, topic: Topic) -> None:
        schema = topic.type_name, topic.definition_encoding, topic.definition
        metadata = {_QOS_KEY: topic.qos, _HASH_KEY: topic.type_hash}
        if topic.serialization == "ros1":
            schema = denormalize_msgtype(topic.type_name), "ros1msg", topic.definition
            metadata = {_MD5_KEY: topic.type_hash}
        if topic.extras or topic.serialization not in ("cdr", "ros1"):
            metadata = topic.extras | {key: value for key, value in metadata.items() if value}
        if schema not in self._schemas:
            self._schemas[schema] = self._writer.register_schema(*schema) if topic.type_name else 0
        self._channels[topic] = self._writer.register_channel(
            topic.name, topic.serialization, self._schemas[schema], metadata
        )

    def write_message(self, message: Message) -> None:
        topic, time_ns, data, publish_time_ns, sequence = message
        publish_time_ns = time_ns if publish_time_ns is None else publish_time_ns
        self._writer.add_message(self._channels[topic], time_ns, data, publish_time_ns, sequence)

    def finalize_file(self, version: int, distro: str, metadata: str) -> None:
        for record in self._source.auxiliary_records if self._source else []:
            if isinstance(record, records.Attachment):
                self._writer.add_attachment(**vars(record))
            else:
                self._writer.add_metadata(record.name, record.metadata)
        # Without this record, rosbag2 parses QoS with the version 8 schema.
        if version >= 9:
            self._writer.add_metadata("rosbag2", {_YAML_KEY: metadata})
        self._writer.finish()

    def close(self) -> None:
        self._file.close()
