"""`BagReader`: opens the storage files of a bag, with or without its metadata."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import zstandard

from uw_enhance.errors import InputError
from uw_enhance.media.bags import discovery
from uw_enhance.media.bags.definitions import add_standard_definition
from uw_enhance.media.bags.discovery import METADATA_FILE, ZSTD_SUFFIX, get_storage
from uw_enhance.media.bags.mcap_file import McapReader
from uw_enhance.media.bags.records import ErrorCallback, FileReader, Topic, format_yaml
from uw_enhance.media.bags.ros1_file import Ros1Reader
from uw_enhance.media.bags.sqlite_file import SqliteReader


class BagReader:
    """A ROS 1 or ROS 2 bag.

    Args:
        path: A ROS 2 directory, its metadata.yaml, or a single storage file.
        on_error: Receives one message for each missing or corrupt part, which is then skipped.

    Attributes:
        path: The bag's directory or single file.
        files: The storage files, in recording order.
        ignored_paths: The other entries of the bag's directory, except for its metadata.
        storage: "mcap", "sqlite3" or "ros1".
        metadata: The content of metadata.yaml; empty if it is missing or corrupt.
        metadata_error: Why a directory's `metadata` is empty; otherwise empty.
        topic_metadata: The `topic_metadata` entries of `metadata`, by topic name.
        adds_definitions: Whether to add the standard definition to each topic that has none.
    """

    def __init__(self, path: Path, on_error: ErrorCallback) -> None:
        self.path, self._on_error = discovery.get_bag_path(path), on_error
        if not discovery.has_storage_files(self.path):
            expected = "a ROS 2 directory, or a .mcap, .db3 or .bag file"
            raise InputError(f"{self.path} is not a bag: expected {expected}")
        self._reported_errors: set[str] = set()
        yaml_path = self.path / METADATA_FILE
        self.metadata: dict[str, Any] = {}
        self.metadata_error = f"{yaml_path} is missing" if self.path.is_dir() else ""
        if yaml_path.is_file():
            try:
                self.metadata, self.metadata_error = (
                    discovery.parse_metadata(yaml_path.read_bytes()),
                    "",
                )
            except InputError as error:
                self.metadata_error = f"{yaml_path} {error}"
        entries = self.metadata.get("topics_with_message_count") or []
        self.topic_metadata: dict[str, dict[str, Any]] = {
            entry["topic_metadata"]["name"]: entry["topic_metadata"] for entry in entries
        }
        self.files, self.adds_definitions = [self.path], False
        self.ignored_paths: list[Path] = []
        if self.path.is_dir():
            self.files, missing = discovery.select_storage_files(self.path, self.metadata)
            is_ambiguous = self.metadata_error and not discovery.is_one_recording(self.files)
            if is_ambiguous and yaml_path.exists():
                names = ", ".join(file.name for file in self.files)
                raise InputError(f"{self.metadata_error}, so which of {names} to read is unknown")
            for file in missing:
                on_error(f"{file} is listed in {METADATA_FILE}, but is missing")
            logs = (
                Path(f"{file}-{name}") for file in self.files for name in ("wal", "shm", "journal")
            )
            self.ignored_paths = sorted(
                {*self.path.glob("[!.]*")} - {yaml_path, *self.files, *logs}
            )
        self.storage = str(get_storage(self.files[0]))

    def read_start_ns(self, temp_root: Path | None = None) -> int:
        """Return the time of the first message; 0 if there is none. See `open_file`."""
        for file in self.files:
            with self.open_file(file, temp_root) as reader:
                if reader and (message := next(reader.read_messages(), None)):
                    statistics = reader.read_statistics()
                    return statistics.start_ns if statistics else message.time_ns
        return 0

    @contextmanager
    def open_file(self, file: Path, temp_root: Path | None = None) -> Iterator[FileReader | None]:
        """Yield a reader for `file`; None if it is an unreadable part of a split bag.

        Args:
            file: An element of `files`.
            temp_root: Where to keep a decompressed copy while the file is open; the default is
                the system's temporary directory.

        Raises:
            InputError: `file` is unreadable, and is the bag's only file.
        """
        with tempfile.TemporaryDirectory(dir=temp_root) as temp_directory:
            try:
                reader = self._create_reader(file, Path(temp_directory))
            except InputError as error:
                if len(self.files) == 1:
                    raise
                self._report_error(str(error))
                yield None
            else:
                with closing(reader):
                    yield reader

    def _report_error(self, text: str) -> None:
        if text not in self._reported_errors:  # a corrupt part can be read more than once
            self._reported_errors.add(text)
            self._on_error(text)

    def _complete_topic(self, topic: Topic) -> Topic:
        """Apply the QoS in metadata.yaml, which rosbag2 prefers to that in a storage file."""
        if qos := self.topic_metadata.get(topic.name, {}).get("offered_qos_profiles"):
            text = qos if isinstance(qos, str) else format_yaml(qos)
            topic = replace(topic, qos=text)
        return add_standard_definition(topic, self.metadata) if self.adds_definitions else topic

    def _create_reader(self, file: Path, temp_directory: Path) -> FileReader:
        source = file

        def report_error(text: str) -> None:  # names the user's file instead of a temporary one
            self._report_error(text.replace(str(file), str(source)))

        if source.suffix == ZSTD_SUFFIX:
            file = temp_directory / source.stem
            with source.open("rb") as compressed, file.open("xb") as target:
                try:
                    zstandard.ZstdDecompressor().copy_stream(compressed, target)
                except zstandard.ZstdError:
                    self._report_error(f"{source} is corrupt: only its start was decompressed")
        if get_storage(file) == "sqlite3":
            return SqliteReader(file, report_error, self._complete_topic, temp_directory)
        if get_storage(file) == "mcap":
            return McapReader(file, report_error, self._complete_topic)
        return Ros1Reader(file, report_error)
