"""The selection of a bag's camera topics, and the messages to write for each input message."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from uw_enhance.camera.output_messages import RosMessage
from uw_enhance.camera.pipeline import CameraPipeline
from uw_enhance.errors import InferenceError, InputError
from uw_enhance.media import encodings, topics
from uw_enhance.media.bags.codec import deserialize_message, get_codec
from uw_enhance.media.bags.records import Message, Topic
from uw_enhance.offline.job import Job, Report
from uw_enhance.options import PipelineOptions

_IMAGE_OUTPUTS = {"raw": "enhanced/image", "compressed": "enhanced/image/compressed"}
_MAP_OUTPUTS = ["enhanced/transmission", "enhanced/background_light"]


def _is_decodable_image(topic: Topic) -> bool:
    return topics.is_image_type(topic.type_name) and topic.serialization in ("cdr", "ros1")


@dataclass
class _Camera:
    """One input topic.

    Attributes:
        rank: The preference among the transports of one camera; the lowest is preferred.
        output_names: The topic in the bag for each key of `OUTPUT_TOPIC_TYPES` that it may write.
        doubts: For each format on the topic, why it may not be a camera's; None if it is.
        last_message: The template for the times of frames that are output at the end.
        skipped_count: The number of video packets that could not be decoded without a keyframe.
    """

    topic: Topic
    rank: tuple[int, str]
    pipeline: CameraPipeline
    output_names: dict[str, str]
    doubts: dict[str, str | None] = field(default_factory=dict)
    last_message: Message | None = None
    skipped_count: int = 0


@dataclass
class _OutputSource:
    """Selects the one transport that provides an output, if a camera was recorded in several.

    It is the most preferred transport that has had a frame, so an empty topic hides no other.
    """

    rank: tuple[int, str] | None = None
    stamps_ns: deque[int] = field(default_factory=lambda: deque(maxlen=64))
    inherited_stamps_ns: set[int] = field(default_factory=set)

    def is_required(self, rank: tuple[int, str], stamp_ns: int) -> bool:
        """Return whether the transport of `rank` must provide the output for `stamp_ns`."""
        if self.rank is None or self.rank < rank:
            return self.rank is None
        return stamp_ns not in (self.inherited_stamps_ns if rank == self.rank else self.stamps_ns)

    def record_frame(self, rank: tuple[int, str], stamp_ns: int) -> None:
        """Record that the transport of `rank` has delivered a frame with `stamp_ns`."""
        if self.rank is None or rank < self.rank:
            self.rank, self.inherited_stamps_ns = rank, set(self.stamps_ns)
        if rank == self.rank:
            self.inherited_stamps_ns.discard(stamp_ns)
            self.stamps_ns.append(stamp_ns)


class BagCameras:
    """Runs a `CameraPipeline` for each camera that `job` selects, and records errors in `report`.

    Attributes:
        image_topic_names: The names of all image topics so far, selected or not.
    """

    def __init__(self, job: Job, report: Report) -> None:
        self._job, self._report, self._enhancer = job, report, job.create_enhancer()
        self._cameras: dict[str, _Camera] = {}
        self._input_topics: dict[str, Topic] = {}
        self._output_topics: dict[str, Topic] = {}
        self._sources: defaultdict[str, _OutputSource] = defaultdict(_OutputSource)
        self.image_topic_names: set[str] = set()

    def register_topics(self, file_topics: list[Topic]) -> None:
        """Register the topics of the next file. Raises `InputError` if an output topic exists."""
        self._input_topics |= {topic.name: topic for topic in file_topics}
        requested = set(map(topics.normalize_topic, self._job.topics))
        for topic in filter(_is_decodable_image, file_topics):
            self.image_topic_names.add(topic.name)
            is_default = not requested and topics.is_camera_topic(topic.name, topic.type_name)
            is_selected = is_default or topics.normalize_topic(topic.name) in requested
            if is_selected and topic.name not in self._cameras:
                self._cameras[topic.name] = self._create_camera(topic)
        for name, camera in self._cameras.items():
            if conflicts := self._input_topics.keys() & {*camera.output_names.values()} - {name}:
                raise InputError(
                    f"{self._job.input} already has {min(conflicts)}: use the original bag, "
                    "choose other --topics, or pass --replace"
                )

    def process_batch(self, batch: list[Message]) -> list[Message]:
        """Return the messages to write: those of `batch`, each followed or replaced by outputs."""
        results = []
        for message in batch:
            topic, outputs = message.topic, [message]
            if topic.name in self._cameras and _is_decodable_image(topic):
                with self._report_errors(message):
                    outputs = self._process_image(self._cameras[topic.name], message)
            elif topic.type_name == topics.CAMERA_INFO_TYPE:
                with self._report_errors(message):
                    outputs += self._process_info(message)
            results += outputs
        return results

    def flush(self) -> list[Message]:
        """Return the outputs that follow the last batch: video with B-frames delays its frames."""
        results = []
        for camera in self._cameras.values():
            for frame in camera.pipeline.decoder.flush():
                assert camera.last_message
                with self._report_errors(camera.last_message):
                    results += self._process_frame(camera, frame, camera.last_message)
        return results

    @contextmanager
    def _report_errors(self, message: Message) -> Iterator[None]:
        name = message.topic.name
        try:
            yield
        except encodings.UnsupportedFormatError as error:
            self._report.warnings[name] = f"{name} is copied unchanged: {error}"
        except (InputError, InferenceError) as error:
            self._report.add_error(f"{name} at {message.time_ns} ns is copied unchanged: {error}")

    def _get_image_output(self, topic: Topic, is_video: bool) -> str:
        """Return the key of `OUTPUT_TOPIC_TYPES` for the enhanced frames of `topic`."""
        if self._job.image_format != "same":
            return _IMAGE_OUTPUTS[self._job.image_format]
        if topic.type_name == topics.IMAGE_TYPE:
            return _IMAGE_OUTPUTS["raw"]
        is_video |= topic.type_name in topics.OPTIONAL_TYPES
        return topics.VIDEO_TOPICS[topic.type_name] if is_video else _IMAGE_OUTPUTS["compressed"]

    def _create_camera(self, topic: Topic) -> _Camera:
        job, is_raw = self._job, topic.type_name == topics.IMAGE_TYPE
        base_name = topic.name if is_raw else topics.get_base_topic(topic.name)
        namespace, basename = posixpath.split(base_name)
        prefix = namespace if basename == "image_raw" else base_name
        images = [self._get_image_output(topic, is_video) for is_video in (False, True)]
        outputs = [*images, *(_MAP_OUTPUTS if job.maps else [])]
        if not job.replace:
            outputs.append(topics.CAMERA_INFO_TOPIC)
        names = {output: posixpath.join(prefix, output) for output in outputs}
        if job.replace:
            if topics.OUTPUT_TOPIC_TYPES[images[0]] != topic.type_name:
                raise InputError(f"--replace keeps the type of {topic.name}: omit --image-format")
            names |= dict.fromkeys(images, topic.name)
        stream, codec = job.create_stream(self._enhancer), get_codec(topic.serialization)
        if job.share_correction and self._cameras:
            stream.share_with(next(iter(self._cameras.values())).pipeline.stream)
        options = PipelineOptions().apply_overrides(vars(job))
        pipeline = CameraPipeline(stream, options, codec.build_message, preserve_format=True)
        rank = list(topics.TRANSPORT_TYPES.values()).index(topic.type_name), topic.name
        return _Camera(topic, rank, pipeline, names)

    def _find_doubt(self, name: str, image: RosMessage) -> str | None:
        """Return why topic `name`, which `--topics` did not select, may not be a camera's.

        An added topic does no harm, but `--replace` and `--share-correction` need certainty.
        """
        if self._job.topics or encodings.is_depth(image):  # the pipeline rejects depth encodings
            return None
        word, is_strict = topics.find_non_camera_word(name), self._job.replace
        is_strict |= self._job.share_correction
        if word and (is_strict or encodings.get_format(image).startswith("mono16")):
            return f"its name contains '{word}'"
        if not is_strict:
            return None
        if not encodings.get_video_codec(image) and encodings.decode_message(image).is_mono:
            return "it has one channel, as depth, sonar, thermal and label images do"
        if not topics.has_camera_name(name, topics.get_info_topic(name) in self._input_topics):
            return "its name is not that of a camera driver's topic"
        return None

    def _serialize_output(
        self, camera: _Camera, source: Message, output: str, content: RosMessage
    ) -> Message:
        """Return `content` as a record on the topic for `output`, with the times of `source`."""
        codec, name = get_codec(source.topic.serialization), camera.output_names[output]
        if name == source.topic.name:
            return codec.serialize_message(content, source.topic, source)
        if name not in self._output_topics:
            template = source.topic
            if output == topics.CAMERA_INFO_TOPIC:
                template = self._input_topics[topics.get_info_topic(camera.topic.name)]
            type_name = topics.OUTPUT_TOPIC_TYPES[output]
            self._output_topics[name] = codec.create_topic(name, type_name, template)
        return codec.serialize_message(content, self._output_topics[name], source)

    def _process_info(self, message: Message) -> list[Message]:
        return [
            self._serialize_output(camera, message, *output)
            for name, camera in self._cameras.items()
            if not self._job.replace and topics.get_info_topic(name) == message.topic.name
            for output in camera.pipeline.process_info(deserialize_message(message))
        ]

    def _process_image(self, camera: _Camera, message: Message) -> list[Message]:
        """Return the messages to write for `message`, including itself unless it is replaced."""
        image, name = deserialize_message(message), message.topic.name
        decoder, camera.last_message = camera.pipeline.decoder, message
        if (image_format := encodings.get_format(image)) not in camera.doubts:
            camera.doubts[image_format] = self._find_doubt(name, image)
        if doubt := camera.doubts[image_format]:
            self._report.warnings[name] = (
                f"{name} is copied unchanged, because it may not be a camera: {doubt}. "
                "To enhance it, name every camera with --topics"
            )
            return [message]
        frames = decoder.read_frames(image)
        outputs = [item for frame in frames for item in self._process_frame(camera, frame, message)]
        if decoder.is_waiting_for_keyframe:
            camera.skipped_count += 1
            self._report.warnings[f"{name} keyframe"] = (
                f"{name}: {camera.skipped_count} video packets are copied unchanged, because the "
                "keyframe that they depend on is missing or corrupt"
            )
        elif self._job.replace:
            return outputs
        return [message, *outputs]

    def _process_frame(
        self, camera: _Camera, frame: encodings.SourceFrame, message: Message
    ) -> list[Message]:
        name, stamp_ns = message.topic.name, encodings.get_stamp_ns(frame.message)
        if self._job.fixed_correction and camera.pipeline.stream.fixed_matrix is None:
            frame.decode_pixels()  # raises for an unsupported format, before the bag is sampled
            matrix = self._job.estimate_fixed_matrix(self._enhancer, name)
            for target in self._cameras.values() if self._job.share_correction else [camera]:
                target.pipeline.stream.fixed_matrix = matrix
        image_output = self._get_image_output(camera.topic, frame.video_frame is not None)
        sources = {
            output: self._sources[output_name]
            for output, output_name in camera.output_names.items()
            if output in (image_output, *_MAP_OUTPUTS, topics.CAMERA_INFO_TOPIC)
        }
        requested = [
            key for key, item in sources.items() if item.is_required(camera.rank, stamp_ns)
        ]
        outputs = list(camera.pipeline.process_frame(frame, requested, message.time_ns))
        for source in sources.values():
            source.record_frame(camera.rank, stamp_ns)
        if image_output in requested:
            self._report.frame_count += 1
            self._report.warnings.pop(f"{name} bit_depth", None)  # a later frame can disprove it
        for kind, warning in camera.pipeline.warnings.items():
            self._report.warnings[f"{name} {kind}"] = f"{name}: {warning}"
        return [self._serialize_output(camera, message, *output) for output in outputs]
