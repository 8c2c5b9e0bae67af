"""The reader and writer of rosbag2's sqlite3 files."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

from uw_enhance.errors import InputError
from uw_enhance.media.bags.records import (
    MAX_TIME_NS,
    ErrorCallback,
    FileReader,
    Message,
    Statistics,
    Topic,
)

_MAX_CONSECUTIVE_FAILURES = 1000  # unreadable rows, after which reading stops
_MAX_ID = 1 << 62
_TOPIC_FILTER = "(:name IS NULL OR topic_id IN (SELECT id FROM topics WHERE name = :name))"


class SqliteReader:
    """A `FileReader` for the sqlite3 file `path`, which it never modifies.

    A file with a pending write-ahead log or journal is copied to `temp_directory` for recovery.
    `complete_topic` is applied to each topic.
    """

    def __init__(
        self,
        path: Path,
        on_error: ErrorCallback,
        complete_topic: Callable[[Topic], Topic],
        temp_directory: Path,
    ) -> None:
        self._path, self._on_error = path, on_error
        uri = f"{path.absolute().as_uri()}?immutable=1"
        logs = [Path(f"{path}{suffix}") for suffix in ("-wal", "-journal")]
        if logs := [log for log in logs if log.exists() and log.stat().st_size]:
            for file in (path, *logs):
                shutil.copyfile(file, temp_directory / file.name)
            uri = (temp_directory / path.name).absolute().as_uri()
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        try:
            self._database.execute("PRAGMA writable_schema = ON")  # accepts a truncated file
            self._database.execute("SELECT id FROM messages LIMIT 0")
            self._topics_by_id = {key: complete_topic(topic) for key, topic in self._read_topics()}
            metadata_rows = self._read_table("metadata")
        except (sqlite3.DatabaseError, KeyError) as error:
            self._database.close()
            raise InputError(f"{path} is not a readable sqlite3 bag ({error})") from error
        self.topics = list(self._topics_by_id.values())
        self.embedded_metadata: str = metadata_rows[-1]["metadata"] if metadata_rows else ""

    def _read_table(self, name: str) -> list[dict[str, Any]]:
        """Return the rows of table `name`; an empty list if the bag's schema lacks the table."""
        columns = [row[1] for row in self._database.execute(f"PRAGMA table_info({name})")]
        rows = self._database.execute(f"SELECT * FROM {name}") if columns else []
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _read_topics(self) -> Iterator[tuple[int, Topic]]:
        definitions = {
            row["topic_type"]: (row["encoded_message_definition"].encode(), row["encoding"])
            for row in self._read_table("message_definitions")
        }
        for row in self._read_table("topics"):
            type_hash = row.get("type_description_hash", "")
            type_fields = row["type"], *definitions.get(row["type"], (b"", "")), type_hash
            qos = row.get("offered_qos_profiles", "")
            yield row["id"], Topic(row["name"], *type_fields, qos, row["serialization_format"])

    def read_statistics(self) -> Statistics | None:
        execute = self._database.execute
        with suppress(sqlite3.DatabaseError, KeyError):
            rows = execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id")
            if counts := Counter({self._topics_by_id[key]: count for key, count in rows}):
                (start_ns,) = execute("SELECT min(timestamp) FROM messages").fetchone()
                (end_ns,) = execute("SELECT max(timestamp) FROM messages").fetchone()
                return Statistics(counts, start_ns, end_ns, is_indexed=True)
        return None

    def _find_id_range(self, start_ns: int, end_ns: int) -> tuple[int, int]:
        """Return the first and last row ID of a time range; of all rows if the index fails."""
        query = "SELECT min(id), max(id) FROM messages WHERE timestamp >= ? AND timestamp < ?"
        with suppress(sqlite3.DatabaseError):
            if end_ns < MAX_TIME_NS:
                first_id, last_id = self._database.execute(query, (start_ns, end_ns)).fetchone()
                return first_id or 0, last_id or -1
            if start_ns:  # one index lookup, where the query above would scan to the end
                query = "SELECT id FROM messages WHERE timestamp >= ? ORDER BY timestamp LIMIT 1"
                rows = self._database.execute(query, (start_ns,))
                return next((row[0] for row in rows), _MAX_ID), _MAX_ID
        return 0, _MAX_ID

    def read_messages(
        self, topic_name: str | None = None, start_ns: int = 0, end_ns: int = MAX_TIME_NS
    ) -> Iterator[Message]:
        query = f"SELECT id, topic_id, timestamp, data FROM messages WHERE {_TOPIC_FILTER}"
        query += " AND id BETWEEN :id AND :last_id ORDER BY id LIMIT :limit"
        next_id, last_id = self._find_id_range(start_ns, end_ns)
        failure_count, first_lost_id = 0, None
        while failure_count < _MAX_CONSECUTIVE_FAILURES:
            # The cursor prefetches one row, so after an error each row is queried separately.
            limit, row = -1 if first_lost_id is None else 1, None
            parameters = {"name": topic_name, "id": next_id, "last_id": last_id, "limit": limit}
            try:
                for row in self._database.execute(query, parameters):
                    next_id, failure_count = row[0] + 1, 0
                    yield Message(self._topics_by_id[row[1]], row[2], row[3])
                if row is None or first_lost_id is None:
                    break
            except (sqlite3.DatabaseError, KeyError):
                if first_lost_id is None:
                    first_lost_id = next_id
                else:
                    next_id, failure_count = next_id + 1, failure_count + 1
        if first_lost_id is not None:
            self._on_error(
                f"{self._path} is truncated or corrupt from about message {first_lost_id}: "
                "every readable message was recovered, and the others are lost"
            )

    def close(self) -> None:
        self._database.close()


class SqliteWriter:
    """A `FileWriter` for the sqlite3 file `path`, in schema version 4 for any `source`.

    Older rosbag2 releases select columns by name, so they read this schema too.
    """

    def __init__(self, path: Path, source: FileReader) -> None:
        self._database = sqlite3.connect(path)
        # The output is renamed only when it is complete, so it needs no journal.
        self._database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
        self._database.executescript(Sqlite3Writer.SQLITE_SCHEMA)
        self._topic_ids: dict[Topic, int | None] = {}
        self._defined_types: set[str] = set()

    def _insert_row(self, table: str, *values: object) -> int | None:
        """Append `values` to `table`, and return the ID that the row was assigned."""
        query = f"INSERT INTO {table} VALUES (NULL{', ?' * len(values)})"
        return self._database.execute(query, values).lastrowid

    def add_topic(self, topic: Topic) -> None:
        row = topic.name, topic.type_name, topic.serialization, topic.qos, topic.type_hash
        self._topic_ids[topic] = self._insert_row("topics", *row)
        if topic.definition and topic.type_name not in self._defined_types:
            self._defined_types.add(topic.type_name)
            definition = topic.definition_encoding, topic.definition.decode()
            self._insert_row("message_definitions", topic.type_name, *definition, topic.type_hash)

    def write_message(self, message: Message) -> None:
        self._insert_row("messages", self._topic_ids[message.topic], message.time_ns, message.data)

    def finalize_file(self, version: int, distro: str, metadata: str) -> None:
        self._database.execute("UPDATE schema SET ros_distro = ?", [distro])
        self._insert_row("metadata", version, metadata)
        self._database.commit()

    def close(self) -> None:
        self._database.close()
