"""`uw-enhance bag`."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from uw_enhance.atomic_io import atomic_output
from uw_enhance.errors import InputError
from uw_enhance.media.bags.discovery import METADATA_FILE, get_storage, is_ros2_file
from uw_enhance.media.bags.mcap_file import McapReader
from uw_enhance.media.bags.reader import BagReader
from uw_enhance.media.bags.records import FileReader, Message
from uw_enhance.media.bags.time_range import TimeRangeFilter
from uw_enhance.media.bags.writer import open_bag_writer
from uw_enhance.media.topics import is_image_type, normalize_topic
from uw_enhance.offline.bag_cameras import BagCameras
from uw_enhance.offline.job import Job, Report
from uw_enhance.offline.prefetch import run_pipeline

# Batching amortizes the cost of passing small messages between threads.
_BATCH_BYTES, _BATCH_MESSAGES = 4 << 20, 512


def _batch_messages(
    messages: Iterable[Message], on_progress: Callable[[int], object]
) -> Iterator[list[Message]]:
    batch, byte_count = [], 0
    for message in messages:
        batch.append(message)
        byte_count += len(message.data)
        if byte_count >= _BATCH_BYTES or len(batch) >= _BATCH_MESSAGES:
            on_progress(len(batch))
            yield batch
            batch, byte_count = [], 0
    on_progress(len(batch))
    yield batch


def _select_storage(job: Job, source: BagReader) -> str:
    """Return the output's storage format: from its suffix, else `--storage`, else the input."""
    if source.storage == "ros1":
        if job.storage or is_ros2_file(job.output):
            raise InputError("a ROS 1 input needs a .bag output: convert it with rosbags-convert")
    elif is_ros2_file(job.output):
        storage = str(get_storage(job.output))
        if (
            len(source.files) > 1
            or job.storage not in ("", storage)
            or job.output.suffix == ".zstd"
        ):
            raise InputError(f"cannot write this bag as the one file {job.output}: use a directory")
        return storage
    return job.storage or source.storage


def _check_replaceable(output: Path) -> None:
    """Reject an `output` directory that has any non-bag file, which replacing would delete."""
    paths = list(output.iterdir()) if output.is_dir() else []
    for path in paths:
        if path.is_dir() or not (path.name == METADATA_FILE or is_ros2_file(path)):
            raise InputError(f"cannot replace {output}: {path.name} in it is not part of a bag")
    if paths and output / METADATA_FILE not in paths:
        raise InputError(f"cannot replace {output}: it has no {METADATA_FILE}, so is not a bag")


def _check_topics(job: Job, image_topic_names: Iterable[str]) -> None:
    available = set(map(normalize_topic, image_topic_names))
    if missing := set(map(normalize_topic, job.topics)) - available:
        names = ", ".join(sorted(available)) or "none"
        raise InputError(f"{job.input} has no image topic {min(missing)}; it has {names}")
    if not available:
        raise InputError(f"{job.input} has no image topic to enhance")


def _check_serialization(job: Job, reader: FileReader, storage: str) -> None:
    """Reject an output that would label the messages of an MCAP file wrongly as ROS 2's."""
    if isinstance(reader, McapReader) and get_storage(job.output) != "mcap":
        is_foreign = any(topic.serialization != "cdr" for topic in reader.topics)
        if reader.profile == "ros1" or (is_foreign and storage != "mcap"):
            raise InputError(f"{job.input} has non-ROS 2 messages, so it needs a .mcap output")


def _list_omissions(reader: FileReader, storage: str) -> list[str]:
    """Name each part of the file that `reader` has read which `storage` cannot receive."""
    if isinstance(reader, McapReader):
        records = [] if storage == "mcap" else reader.auxiliary_records
        return [f"{type(record).__name__.lower()} {record.name}" for record in records]
    topics = reader.topics if storage == "mcap" else []
    undefined = sorted({topic.type_name for topic in topics if not topic.definition})
    return [f"the definition of {name} (the input has none)" for name in undefined]


def _open_files(
    job: Job, source: BagReader, temp_root: Path
) -> Generator[tuple[FileReader, Iterator[Message], bool]]:
    """Yield each file in the time range: its reader, its messages, and whether it is the last."""
    time_range = None
    if job.has_time_range:
        time_range = TimeRangeFilter(*job.get_time_range_ns(source.read_start_ns(temp_root)))
    for file in source.files:
        with source.open_file(file, temp_root) as reader:
            if reader is None:
                continue
            messages = time_range.read_messages(reader) if time_range else reader.read_messages()
            if (first := list(islice(messages, 1))) or not time_range:
                yield reader, chain(first, messages), file == source.files[-1]
        if time_range and time_range.is_finished:
            return


def enhance_bag(job: Job, report: Report) -> None:
    """Copy the bag `job.input` to `job.output` with enhanced topics, and update `report`."""
    job.check_output(job.output)
    source = BagReader(job.input, report.add_error)
    _check_replaceable(job.output)
    storage = _select_storage(job, source)
    source.adds_definitions = (source.storage, storage) == ("sqlite3", "mcap")
    if source.metadata_error:
        report.warnings["metadata"] = f"{source.metadata_error}, so only the storage files are used"
    report.add_omissions(source.path, [path.name for path in source.ignored_paths])
    if topics := source.topic_metadata.values():
        _check_topics(job, (item["name"] for item in topics if is_image_type(item["type"])))
    cameras = BagCameras(job, report)
    total = None if job.has_time_range else source.metadata.get("message_count")
    with (
        job.create_progress_bar(total, "message") as progress_bar,
        atomic_output(job.output) as partial,
        open_bag_writer(partial, storage, source) as writer,
        closing(_open_files(job, source, partial.parent)) as files,
    ):
        for reader, messages, is_last in files:
            _check_serialization(job, reader, storage)
            cameras.register_topics(reader.topics)
            if is_last:
                _check_topics(job, cameras.image_topic_names)
            writer.start_file(reader)
            batches = _batch_messages(messages, progress_bar.update)
            with run_pipeline(batches, cameras.process_batch) as output_batches:
                writer.write_messages(chain.from_iterable(output_batches))
            report.add_omissions(source.path, _list_omissions(reader, storage))
        writer.write_messages(cameras.flush())
        if not report.frame_count:
            raise InputError(f"{job.describe_input()} has no camera frames that can be enhanced")
