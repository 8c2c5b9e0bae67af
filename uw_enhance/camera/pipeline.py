"""One camera's pipeline: an input message and the requested topics in, the output messages out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from uw_enhance.camera.info_synchronizer import CameraInfoSynchronizer
from uw_enhance.camera.output_messages import (
    MessageBuilder,
    OutputMessages,
    RosMessage,
)
from uw_enhance.frame import ImageArray, PixelFormat
from uw_enhance.media.bit_depth import BitDepthDetector
from uw_enhance.media.encodings import (
    MessageDecoder,
    SourceFrame,
    describe_size_mismatch,
    get_format,
    get_stamp_ns,
    get_video_codec,
)
from uw_enhance.media.topics import CAMERA_INFO_TOPIC
from uw_enhance.media.visualization import downscale_to_width
from uw_enhance.models.metadata import WeightsMetadata
from uw_enhance.options import PipelineOptions
from uw_enhance.runtime.base import MAP_SIZE
from uw_enhance.stream import Result, Stream

if TYPE_CHECKING:
    from uw_enhance.media.video_codec import EncodedFrame, VideoEncoder

MAP_TOPICS = {"enhanced/transmission", "enhanced/background_light", "enhanced/transmission_preview"}

type Output = tuple[str, RosMessage]  # a key of `OUTPUT_TOPIC_TYPES`, and its message


@dataclass
class CameraPipeline:
    """Decodes and enhances the messages of one camera, in order. It is not thread-safe.

    Pass every message to `decoder`, and each of its frames that is not dropped to `process_frame`.

    Attributes:
        stream: The camera's stream. It may be replaced between frames.
        options: The options, including the stream's. They may be replaced at any time.
        build_message: The constructor of output messages.
        on_inference_error: Called with any exception from `stream`. The frame is then output
            unenhanced, and the map topics are skipped. If None, the exception propagates.
        preserve_format: Whether PNG or TIFF input gives PNG on `enhanced/image/compressed`, and
            video keeps its codec, size and keyframes at constant quality.
        decoder: The decoder of the camera's messages.
        warnings: What is suspect about the last frame, by kind: `bit_depth` or `buffer_size`.
        failure_count: The number of consecutive frames on which inference has failed.
    """

    stream: Stream
    options: PipelineOptions
    build_message: MessageBuilder
    on_inference_error: Callable[[Exception], None] | None = None
    preserve_format: bool = False
    decoder: MessageDecoder = field(default_factory=MessageDecoder)
    warnings: dict[str, str] = field(default_factory=dict, init=False)
    failure_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._detector, self._synchronizer = BitDepthDetector(), CameraInfoSynchronizer()
        self._encoder: VideoEncoder | None = None

    def process_info(self, info: RosMessage) -> list[Output]:
        """Store a `CameraInfo`, and return the outputs of the frames that were waiting for it."""
        return [(CAMERA_INFO_TOPIC, match) for match in self._synchronizer.match_info(info)]

    def process_frame(
        self, source: SourceFrame, topics: Sequence[str], arrival_ns: int | None = None
    ) -> Iterator[Output]:
        """Yield each topic with its message, in the order of `topics` but with `camera_info` last.

        Each message is built when it is yielded, so an earlier one does not wait for a later one.

        Args:
            source: A frame from `decoder`.
            topics: Keys of `OUTPUT_TOPIC_TYPES`. For `camera_info` alone, no pixels are read.
            arrival_ns: The receive time, which replaces a zero or repeated stamp in the filter.

        Raises:
            InputError: The message is malformed, or is a depth image.
        """
        self.warnings = {}
        header = getattr(source.message, "header", None) or self.build_message(
            "std_msgs/msg/Header", stamp=source.message.timestamp, frame_id=source.message.frame_id
        )
        if frame_topics := [topic for topic in topics if topic != CAMERA_INFO_TOPIC]:
            maps_only = MAP_TOPICS.issuperset(frame_topics)
            outputs = self._enhance_frame(source, header, maps_only, arrival_ns)
            for topic in frame_topics:
                if outputs.weights or topic not in MAP_TOPICS:
                    yield topic, outputs.build_for_topic(topic)
        if CAMERA_INFO_TOPIC in topics:
            for info in self._synchronizer.match_frame(header):
                yield CAMERA_INFO_TOPIC, info

    def _enhance_frame(
        self, source: SourceFrame, header: RosMessage, maps_only: bool, arrival_ns: int | None
    ) -> OutputMessages:
        options = self.stream.options = self.options
        if options.bit_depth != self._detector.bit_depth:
            self._detector = BitDepthDetector(options.bit_depth)
        frame, stamp_ns = source.decode_pixels(self._detector), get_stamp_ns(source.message)
        warnings = self._detector.warning, describe_size_mismatch(source.message)
        kinds = "bit_depth", "buffer_size"
        self.warnings = {kind: text for kind, text in zip(kinds, warnings, strict=True) if text}
        encoding = options.output_encoding
        target = PixelFormat(frame.pixel_format.bgr if encoding == "auto" else encoding == "bgr8")
        weights: WeightsMetadata | None
        try:
            result = self.stream.process_frame(frame, stamp_ns, target, maps_only, arrival_ns)
            weights, self.failure_count = self.stream.enhancer.weights, 0
        except Exception as error:  # backends raise their own types, as when GPU memory runs out
            if not self.on_inference_error:
                raise
            self.on_inference_error(error)
            weights, self.failure_count = None, self.failure_count + 1
            # The formation model is the identity for transmission 1 and background light 0.
            ones = np.ones((MAP_SIZE, MAP_SIZE, 3), np.float32)
            result = Result(frame.convert(target), ones, np.zeros_like(ones), stamp_ns)
        is_lossless = any(name in get_format(source.message) for name in ("png", "tiff"))
        return OutputMessages(
            self.build_message,
            options,
            "png" if is_lossless and self.preserve_format else "jpeg",
            lambda rgb: self._encode_video(rgb, source, arrival_ns or stamp_ns),
            header,
            frame.pixels.shape,
            target,
            result,
            weights,
        )

    def _encode_video(self, rgb: ImageArray, source: SourceFrame, time_ns: int) -> "EncodedFrame":
        from uw_enhance.media.video_codec import VideoEncoder  # PyAV is optional

        if self.preserve_format:
            settings = get_video_codec(source.message) or "h264", 0
        else:
            settings = "h264", 1000 * self.options.video_bit_rate_kbps
            rgb = downscale_to_width(rgb, self.options.video_width)
        if self._encoder is None or (self._encoder.codec, self._encoder.bit_rate) != settings:
            self._encoder = VideoEncoder(*settings)
        keyframe = self.preserve_format and source.is_keyframe
        return self._encoder.encode_frame(rgb, time_ns * 1e-9, keyframe)
