"""`BagWriter`: writes a bag in the format of the ROS release that recorded its source."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import zstandard
from ruamel.yaml import YAML

from uw_enhance.errors import InputError
from uw_enhance.media.bags import discovery
from uw_enhance.media.bags.codec import is_zstd
from uw_enhance.media.bags.discovery import METADATA_FILE, METADATA_KEY, ZSTD_SUFFIX
from uw_enhance.media.bags.mcap_file import McapWriter
from uw_enhance.media.bags.reader import BagReader
from uw_enhance.media.bags.records import (
    FileReader,
    FileWriter,
    Message,
    Statistics,
    Topic,
    format_yaml,
)
from uw_enhance.media.bags.ros1_file import Ros1Writer
from uw_enhance.media.bags.sqlite_file import SqliteWriter

_FILE_WRITERS: dict[str, Callable[[Path, FileReader], FileWriter]]
_FILE_WRITERS = {"mcap": McapWriter, "sqlite3": SqliteWriter, "ros1": Ros1Writer}


def _infer_version(topics: list[Topic]) -> int:
    """Infer the metadata version: 9 (Jazzy) has named QoS policies, and 8 (Iron) type hashes."""
    if any(re.search(r"reliability: *[a-z]", topic.qos) for topic in topics):
        return 9
    return 8 if any(topic.type_hash for topic in topics) else 5


def _describe_time_range(*files: Statistics) -> dict[str, Any]:
    """Return the metadata keys for the combined time range and message count of `files`."""
    start_ns, end_ns = min(file.start_ns for file in files), max(file.end_ns for file in files)
    count = sum(file.counts.total() for file in files)
    return {
        "starting_time": {"nanoseconds_since_epoch": start_ns if count else 0},
        "duration": {"nanoseconds": end_ns - start_ns if count else 0},
        "message_count": count,
    }


def _describe_topic(topic: Topic, version: int) -> dict[str, Any]:
    """Return the `topic_metadata` of `topic`, in the schema of metadata `version`."""
    qos = topic.qos if version < 9 else YAML(typ="safe").load(topic.qos) or []
    return {
        "name": topic.name,
        "type": topic.type_name,
        "serialization_format": topic.serialization,
        "offered_qos_profiles": qos,
        "type_description_hash": topic.type_hash,
    }


def _decompress_message(message: Message) -> Message:
    """Return the zstd-compressed `message` decompressed; unchanged if it is corrupt."""
    with suppress(zstandard.ZstdError):
        data = zstandard.ZstdDecompressor().decompressobj().decompress(message.data)
        return message._replace(data=data or message.data)
    return message


class BagWriter:
    """Writes a directory with one storage file per source file, or a single file.

    Args:
        path: The output. It is a single file for ROS 1, or if its suffix is .mcap or .db3.
        storage: "mcap", "sqlite3" or "ros1".
        source: The bag whose compression mode and metadata the output inherits.
    """

    def __init__(self, path: Path, storage: str, source: BagReader) -> None:
        self._path, self._storage, self._source_metadata = path, storage, source.metadata
        self._is_directory = storage != "ros1" and not discovery.is_ros2_file(path)
        is_compressed = any(file.suffix == ZSTD_SUFFIX for file in source.files)
        self._compression_mode = "FILE" if is_compressed and self._is_directory else ""
        self._files: dict[str, Statistics] = {}
        self._current: tuple[Path, FileWriter] | None = None
        if self._is_directory:
            path.mkdir()

    def start_file(self, reader: FileReader) -> None:
        """Finalize any current storage file, and start the next with the topics of `reader`."""
        self._finalize_file()
        suffix = ".mcap" if self._storage == "mcap" else ".db3"
        name = f"{self._path.name}_{len(self._files)}{suffix}"
        file = self._path / name if self._is_directory else self._path
        if not self._source_metadata:
            with suppress(InputError):  # older releases embed none
                self._source_metadata = discovery.parse_metadata(reader.embedded_metadata)
        self._files[file.name] = Statistics(Counter(dict.fromkeys(reader.topics, 0)))
        self._current = file, _FILE_WRITERS[self._storage](file, reader)
        for topic in reader.topics:
            self._current[1].add_topic(topic)

    def write_messages(self, messages: Iterable[Message]) -> None:
        """Write `messages` to the current storage file, and add each topic that it lacks."""
        for message in messages:
            assert self._current
            file, writer = self._current
            statistics, topic = self._files[file.name], message.topic
            if topic not in statistics.counts:  # it is new, or is the record of an earlier file
                key = topic.name, topic.type_name
                matches = (item for item in statistics.counts if (item.name, item.type_name) == key)
                if match := next(matches, None):
                    message = message._replace(topic=match)
                else:
                    writer.add_topic(topic)
            if is_zstd(message):
                if self._is_directory:
                    self._compression_mode = "MESSAGE"
                else:  # rosbag2 decompresses messages only if a metadata.yaml says so
                    message = _decompress_message(message)
            statistics.add_message(message)
            writer.write_message(message)

    def _finalize_file(self) -> None:
        if not self._current:
            return
        file, writer = self._current
        tree = self._build_metadata({file.name: self._files[file.name]})
        writer.finalize_file(tree["version"], tree["ros_distro"], format_yaml(tree))
        self.close()
        if self._compression_mode == "FILE":
            with file.open("rb") as source, open(f"{file}{ZSTD_SUFFIX}", "xb") as target:
                zstandard.ZstdCompressor(1).copy_stream(source, target, file.stat().st_size)
            file.unlink()

    def close(self) -> None:
        """Close the current storage file, whether or not it is complete."""
        current, self._current = self._current, None
        if current:
            current[1].close()

    def _build_metadata(self, files: dict[str, Statistics]) -> dict[str, Any]:
        """Return the metadata of `files`, by name. Each rosbag2 release ignores unknown keys."""
        topics = [topic for file in files.values() for topic in file.counts]
        version = self._source_metadata.get("version") or _infer_version(topics)
        entries: dict[tuple[str, str], dict[str, Any]] = {}
        for file in files.values():
            for topic, count in file.counts.items():
                if (key := (topic.name, topic.type_name)) not in entries:
                    entries[key] = {"topic_metadata": _describe_topic(topic, version)}
                entries[key]["message_count"] = entries[key].get("message_count", 0) + count
        suffix = ZSTD_SUFFIX if self._compression_mode == "FILE" else ""
        files = {name + suffix: file for name, file in files.items()}
        return {
            "version": max(4, version),  # before version 4, paths began with the directory name
            "storage_identifier": self._storage,
            **_describe_time_range(*files.values()),
            "topics_with_message_count": list(entries.values()),
            "compression_format": "zstd" if self._compression_mode else "",
            "compression_mode": self._compression_mode,
            "relative_file_paths": list(files),
            "files": [{"path": name, **_describe_time_range(file)} for name, file in files.items()],
            "custom_data": self._source_metadata.get("custom_data") or {},
            "ros_distro": self._source_metadata.get("ros_distro") or "",
        }

    def finalize_bag(self) -> None:
        """Finalize the last storage file, and write a directory's metadata.yaml."""
        self._finalize_file()
        if self._is_directory:
            text = format_yaml({METADATA_KEY: self._build_metadata(self._files)})
            (self._path / METADATA_FILE).write_text(text, "utf-8")


@contextmanager
def open_bag_writer(path: Path, storage: str, source: BagReader) -> Iterator[BagWriter]:
    """Provide a `BagWriter`, and finalize its bag unless an exception is raised."""
    try:
        with closing(BagWriter(path, storage, source)) as writer:
            yield writer
            writer.finalize_bag()
    except sqlite3.Error as error:
        raise OSError(f"cannot write {path.name}: {error}") from error
