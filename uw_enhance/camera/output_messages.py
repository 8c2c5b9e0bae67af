"""The output messages for one frame, as either rclpy or rosbags objects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from uw_enhance.frame import FloatArray, ImageArray, PixelFormat
from uw_enhance.media import topics, visualization
from uw_enhance.models.metadata import WeightsMetadata
from uw_enhance.options import PipelineOptions
from uw_enhance.stream import Result

if TYPE_CHECKING:
    from uw_enhance.media.video_codec import EncodedFrame

_TRANSMISSION_PREVIEW_WIDTH = 320

# rclpy and rosbags generate classes with the same fields and no common base.
type RosMessage = Any
# Takes a type name, then the fields as keywords. The `data` field is a flat uint8 array.
type MessageBuilder = Callable[..., RosMessage]


@dataclass
class OutputMessages:
    """Builds each output message of one frame on demand.

    Attributes:
        build_message: The constructor of messages.
        options: The JPEG qualities and the preview width.
        codec: `jpeg` or `png`, for `enhanced/image/compressed`.
        encode_video: Encodes the frame, given as RGB or mono. It is called at most once.
        header: The input message's header.
        source_shape: The input frame's shape: H×W×3 or H×W.
        pixel_format: The format of `result.image`, which has 8 bits.
        result: The output image and maps.
        weights: The model that computed `result`; None if inference failed.
    """

    build_message: MessageBuilder
    options: PipelineOptions
    codec: str
    encode_video: "Callable[[ImageArray], EncodedFrame]"
    header: RosMessage
    source_shape: tuple[int, ...]
    pixel_format: PixelFormat
    result: Result
    weights: WeightsMetadata | None

    def build_for_topic(self, topic: str) -> RosMessage:
        """Return the message for `topic`: any key of `OUTPUT_TOPIC_TYPES` but `camera_info`."""
        image, options = self.result.image, self.options
        builders: dict[str, Callable[[], RosMessage]] = {
            "enhanced/image": lambda: self._image,
            "enhanced/transmission": lambda: self._transmission,
            "enhanced/background_light": lambda: self._background_light,
            "enhanced/frame": self._build_frame,
            "enhanced/transmission_preview": self._build_transmission_preview,
            "enhanced/image/compressed": lambda: self._compress_image(
                image, options.jpeg_quality, self.codec
            ),
            "enhanced/preview/compressed": lambda: self._compress_image(
                visualization.downscale_to_width(image, options.preview_width),
                options.preview_quality,
            ),
        }
        if topic in topics.VIDEO_TOPICS.values():
            return self._build_video(topics.OUTPUT_TOPIC_TYPES[topic])
        return builders[topic]()

    @property
    def _encoding(self) -> str:
        color_encoding = "bgr8" if self.pixel_format.bgr else "rgb8"
        return "mono8" if len(self.source_shape) == 2 else color_encoding

    @cached_property
    def _image(self) -> RosMessage:
        return self._build_image(self.result.image, self._encoding)

    @cached_property
    def _transmission(self) -> RosMessage:
        return self._build_map(topics.TRANSMISSION_TYPE, self.result.transmission)

    @cached_property
    def _background_light(self) -> RosMessage:
        light = self.result.background_light
        mean = np.array(cv2.mean(light)[:3], np.float32)
        return self._build_map(topics.BACKGROUND_LIGHT_TYPE, light, mean=mean)

    @cached_property
    def _video_packet(self) -> "EncodedFrame":
        image, is_bgr = self.result.image, self._encoding == "bgr8"
        return self.encode_video(cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if is_bgr else image)

    def _build_video(self, type_name: str) -> RosMessage:
        packet = self._video_packet
        data, name = np.frombuffer(packet.data, np.uint8), packet.codec.replace("hevc", "h265")
        if type_name == topics.COMPRESSED_IMAGE_TYPE:
            return self._build_with_header(type_name, format=name, data=data)
        if type_name == topics.FOXGLOVE_VIDEO_TYPE:
            origin = {"timestamp": self.header.stamp, "frame_id": self.header.frame_id}
            return self.build_message(type_name, format=name, data=data, **origin)
        return self._build_with_header(
            type_name,
            width=packet.width,
            height=packet.height,
            encoding=packet.codec,
            pts=packet.frame_index,
            flags=int(packet.is_keyframe),
            is_bigendian=False,
            data=data,
        )

    def _build_with_header(self, type_name: str, **fields: object) -> RosMessage:
        return self.build_message(type_name, header=self.header, **fields)

    def _build_image(self, pixels: ImageArray, encoding: str) -> RosMessage:
        height, width = pixels.shape[:2]
        data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
        layout = {"height": height, "width": width, "step": len(data) // height, "is_bigendian": 0}
        return self._build_with_header(topics.IMAGE_TYPE, encoding=encoding, data=data, **layout)

    def _compress_image(self, pixels: ImageArray, quality: int, codec: str = "jpeg") -> RosMessage:
        if self._encoding == "rgb8":
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        flags = [cv2.IMWRITE_JPEG_QUALITY, quality] if codec == "jpeg" else []
        data = cv2.imencode(f".{codec}", pixels, flags)[1].ravel()
        name = f"{self._encoding}; {codec} compressed {'mono8' if pixels.ndim == 2 else 'bgr8'}"
        return self._build_with_header(topics.COMPRESSED_IMAGE_TYPE, format=name, data=data)

    def _build_map(self, type_name: str, values: FloatArray, **fields: object) -> RosMessage:
        sec, nanosec = divmod(self.result.estimated_from_ns, 10**9)
        return self._build_with_header(
            type_name,
            estimated_from=type(self.header.stamp)(sec=sec, nanosec=nanosec),
            source_width=self.source_shape[1],
            source_height=self.source_shape[0],
            model=self.weights.name if self.weights else "",
            weights_hash=self.weights.hash if self.weights else "",
            map=self._build_image(values, "32FC3"),
            **fields,
        )

    def _build_frame(self) -> RosMessage:
        enhanced = self.weights is not None and self.options.strength > 0
        maps = {"transmission": self._transmission, "background_light": self._background_light}
        return self._build_with_header(
            topics.FRAME_TYPE, enhanced=enhanced, image=self._image, **maps
        )

    def _build_transmission_preview(self) -> RosMessage:
        size = visualization.compute_scaled_size(self.source_shape, _TRANSMISSION_PREVIEW_WIDTH)
        rgb = visualization.render_transmission(self.result.transmission, size)
        return self._build_image(rgb, "rgb8")
