"""`CameraReader`: the decoded frames of one camera topic of a bag."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

from uw_enhance.errors import InputError
from uw_enhance.frame import Frame
from uw_enhance.media import topics
from uw_enhance.media.bags.codec import deserialize_message
from uw_enhance.media.bags.reader import BagReader
from uw_enhance.media.bags.records import (
    MAX_TIME_NS,
    ErrorCallback,
    FileReader,
    Message,
    Statistics,
    Topic,
)
from uw_enhance.media.bit_depth import BitDepthDetector
from uw_enhance.media.encodings import (
    MessageDecoder,
    SourceFrame,
    UnsupportedFormatError,
    get_stamp_ns,
    get_video_codec,
    is_depth,
)

_MAX_KEYFRAME_PERIOD_NS = 10 * 10**9


class CameraFrame(NamedTuple):
    """A decoded image message."""

    frame: Frame
    stamp_ns: int  # from its header
    time_ns: int  # the time of recording


class CameraReader:
    """Reads one camera of the bag at `path`.

    Args:
        path: The bag.
        topic: The camera's topic; None selects the bag's only camera.
        bit_depth: The number of significant low bits in 16-bit images, 9 to 16; 0 detects it.
        on_error: Receives a message for each part of the bag that is skipped.

    Attributes:
        topic: The camera's topic name.
        frame_count: The number of messages on `topic`.
        start_ns: The time of the bag's first message, on any topic.
        end_ns: The time of its last message.
        detector: The camera's bit depth detector.
        undecodable_count: The number of video packets that `read_frames` had no keyframe for.

    Raises:
        InputError: The bag is unreadable, or `topic` does not select exactly one camera.
    """

    def __init__(
        self, path: Path, topic: str | None, bit_depth: int, on_error: ErrorCallback
    ) -> None:
        self._bag, self._on_error = BagReader(path, on_error), on_error
        self._files: dict[Path, Statistics] = {}
        self._video_topics: set[str] = set()
        image_types, counts = self._inspect_files()
        self.topic = _select_topic(path, topic, image_types)
        self.frame_count, self.detector = counts[self.topic], BitDepthDetector(bit_depth)
        self._is_video = self.topic in self._video_topics
        self._skip_to_ns = self._range_start_ns = self.undecodable_count = 0
        self.start_ns = min(file.start_ns for file in self._files.values())
        self.end_ns = max(file.end_ns for file in self._files.values())

    def _inspect_files(self) -> tuple[dict[str, str], Counter[str]]:
        """Return the type of each camera topic, and the message count of each topic, by name."""
        image_types, counts = {}, Counter[str]()
        for file in self._bag.files:
            with self._bag.open_file(file) as reader:
                if reader is None:
                    continue
                statistics = self._files[file] = reader.read_statistics() or Statistics()
                if not statistics.is_indexed:
                    for message in reader.read_messages():
                        statistics.add_message(message)
                for topic, count in statistics.counts.items():
                    counts[topic.name] += count
                    is_new = count and topic.name not in image_types
                    image = _read_first_image(reader, topic) if is_new else None
                    if image is not None and not is_depth(image):
                        image_types[topic.name] = topic.type_name
                        if get_video_codec(image):
                            self._video_topics.add(topic.name)
        return image_types, counts

    def read_frames(
        self, start_ns: int, end_ns: int, step: int = 1
    ) -> Iterator[tuple[int, CameraFrame]]:
        """Yield one in `step` frames from `start_ns` until before `end_ns`, after its index."""
        self._skip_to_ns = start_ns - _MAX_KEYFRAME_PERIOD_NS if self._is_video else start_ns
        self._range_start_ns = start_ns
        items = dropwhile(lambda item: item[1] < start_ns, self._decode_messages(end_ns))
        for index, item in islice(enumerate(items), 0, None, step):
            if frame := self._convert_frame(*item):
                yield index, frame

    def read_segments(self, starts_ns: list[int], length: int) -> Iterator[tuple[int, CameraFrame]]:
        """Yield `length` frames from each of `starts_ns`, each after the index of its segment.

        A segment of a video topic may start later, at the next keyframe.
        """
        count, self._skip_to_ns = 0, starts_ns[0]
        for source, time_ns in self._decode_messages(MAX_TIME_NS):
            if count % length == 0 and time_ns < starts_ns[count // length]:
                continue
            if frame := self._convert_frame(source, time_ns):
                yield count // length, frame
            if (count := count + 1) == len(starts_ns) * length:
                return
            start_ns = starts_ns[count // length]
            if not self._is_video or start_ns > time_ns + _MAX_KEYFRAME_PERIOD_NS:
                self._skip_to_ns = start_ns

    def _read_messages(self, end_ns: int) -> Iterator[Message | None]:
        """Yield the camera's messages before `end_ns`, in one forward pass over the files.

        Those before `_skip_to_ns`, which may advance meanwhile, are skipped. None marks each gap.
        """
        for file, statistics in self._files.items():
            if statistics.end_ns < self._skip_to_ns or statistics.start_ns >= end_ns:
                yield None
                continue
            with self._bag.open_file(file) as reader:
                if reader is None:
                    continue
                seek_ns = max(0, self._skip_to_ns)
                messages = reader.read_messages(self.topic, seek_ns, end_ns)
                while message := next(messages, None):
                    if message.time_ns < end_ns:
                        yield message if message.time_ns >= self._skip_to_ns else None
                    if statistics.is_indexed and self._skip_to_ns > max(seek_ns, message.time_ns):
                        yield None
                        seek_ns = self._skip_to_ns
                        messages = reader.read_messages(self.topic, seek_ns, end_ns)

    def _decode_messages(self, end_ns: int) -> Iterator[tuple[SourceFrame | None, int]]:
        """Yield each frame of `_read_messages`, or None if it is corrupt, with its record time."""
        decoder, times_ns = MessageDecoder(), {}  # by the identity of a deserialized message
        for message in chain(self._read_messages(end_ns), [None]):
            if message is None:
                frames = decoder.flush()
            else:
                try:
                    image = deserialize_message(message)
                    times_ns[id(image)] = message.time_ns
                    frames = decoder.read_frames(image)
                except InputError as error:
                    self._report_error(message.time_ns, error)
                    decoder.resynchronize()
                    yield None, message.time_ns
                    continue
                if decoder.is_waiting_for_keyframe and message.time_ns >= self._range_start_ns:
                    self.undecodable_count += 1
            yield from ((frame, times_ns.pop(id(frame.message))) for frame in frames)

    def _convert_frame(self, source: SourceFrame | None, time_ns: int) -> CameraFrame | None:
        if source is None:
            return None
        try:
            frame = source.decode_pixels(self.detector)
        except UnsupportedFormatError as error:  # every message of the topic would repeat it
            raise InputError(f"{self._bag.path}: {self.topic}: {error}") from error
        except InputError as error:
            self._report_error(time_ns, error)
            return None
        return CameraFrame(frame, get_stamp_ns(source.message), time_ns)

    def _report_error(self, time_ns: int, error: InputError) -> None:
        self._on_error(f"{self.topic} at {time_ns} ns: {error}")


def _select_topic(path: Path, requested: str | None, image_types: dict[str, str]) -> str:
    """Return the `requested` topic or the only camera, given the type of each topic by name."""
    names = sorted(image_types)
    if requested:
        requested = topics.normalize_topic(requested)
        matches = [name for name in names if topics.normalize_topic(name) == requested]
    else:
        matches = topics.drop_compressed_duplicates(names)
        matches = [name for name in matches if topics.is_camera_topic(name, image_types[name])]
    if len(matches) != 1:
        advice = f"select one with --topic: {', '.join(names)}" if names else "it has none"
        raise InputError(f"{path} must have one camera topic to read; {advice}")
    return matches[0]


def _read_first_image(reader: FileReader, topic: Topic) -> Any:
    """Return the first readable message of `topic`; None if it is not an image or video topic."""
    if topics.is_image_type(topic.type_name) and topic.serialization in ("cdr", "ros1"):
        for message in reader.read_messages(topic.name):
            with suppress(InputError):
                return deserialize_message(message)
    return None
