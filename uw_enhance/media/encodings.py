"""Decoding of ROS image messages. It reads only their fields, so rclpy and rosbags types work."""

import io
import re
import warnings
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from uw_enhance.errors import InputError
from uw_enhance.frame import Frame, ImageArray, PixelFormat, check_frame_size
from uw_enhance.media.bit_depth import BitDepthDetector
from uw_enhance.media.yuv import BT601, YuvConverter

if TYPE_CHECKING:
    import av

    from uw_enhance.media.video_codec import VideoDecoder

_CHANNEL_COUNTS = {"mono": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
# OpenCV names a Bayer pattern by the second and third pixels of its second row.
_BAYER = {
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
_PACKED_YUV = {"uyvy": cv2.COLOR_YUV2RGB_UYVY, "yuyv": cv2.COLOR_YUV2RGB_YUY2}
_PLANAR_YUV = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_ALIASES = {"yuv422": "uyvy", "yuv422_yuy2": "yuyv", "8uc3": "bgr8", "8uc1": "mono8"}
_PLANAR_SIZE_FACTORS = {"nv12": 1.5, "nv21": 1.5, "nv24": 3}  # of step × height
# Older releases of ffmpeg_image_transport send the encoder's name, such as libx264 or hevc_nvenc.
_VIDEO_CODECS = {"h264": r"[hx]\.?264|\bavc", "hevc": r"[hx]\.?265|hevc"}
_STILL_CODECS = r"^$|jpe?g|png|tiff?|webp|bmp"
_AVCOL_SPC_UNSPECIFIED, _AVCOL_SPC_BT601 = 2, 6
_NV24_CONVERTER = YuvConverter(BT601, full_range=False)  # matches OpenCV's other YUV conversions


class UnsupportedFormatError(InputError):
    """A message may be valid, but its format is not that of a camera image which can be decoded."""


def get_format(message: Any) -> str:
    """Return the `format` or the `encoding` of an image or video `message`, in lower case."""
    return str(message.format if hasattr(message, "format") else message.encoding).lower()


def get_stamp_ns(message: Any) -> int:
    """Return the capture time of an image or video `message`, in nanoseconds."""
    stamp = message.timestamp if hasattr(message, "timestamp") else message.header.stamp
    return int(stamp.sec * 10**9 + stamp.nanosec)


def is_compressed(message: object) -> bool:
    """Return whether `message` is a `CompressedImage` or a video message, and not an `Image`."""
    return not hasattr(message, "step")


def is_depth(message: Any) -> bool:
    """Return whether an image or video `message` has a depth encoding."""
    return bool(re.search(r"\b(16uc1|32fc1)\b|compresseddepth", get_format(message)))


def get_video_codec(message: Any) -> str | None:
    """Return `h264` or `hevc` if `message` is a packet of such a video stream; otherwise None."""
    name = get_format(message)
    return next((codec for codec, names in _VIDEO_CODECS.items() if re.search(names, name)), None)


def describe_size_mismatch(message: Any) -> str | None:
    """Return a warning if the buffer of an `Image` is longer than its `step` and height imply."""
    if is_compressed(message):
        return None
    size = int(message.step * message.height * _PLANAR_SIZE_FACTORS.get(get_format(message), 1))
    if len(message.data) <= size:
        return None
    return (
        f"the buffer has {len(message.data)} bytes, but step {message.step} and height "
        f"{message.height} imply {size}: if the image is sheared, correct step in the camera driver"
    )


def decode_message(message: Any, bit_depth: int | BitDepthDetector = 0) -> Frame:
    """Decode an image message to an H×W×3 or H×W frame, which may share the message's memory.

    Args:
        message: An `Image` or a `CompressedImage`.
        bit_depth: The camera's detector. For a single message, the number of significant low bits
            in a 16-bit encoding: 9 to 16, or 0 to detect it.

    Raises:
        InputError: The message is malformed or too large.
        UnsupportedFormatError: It is a depth image, a video packet, or in an unknown encoding.
    """
    _reject_depth(message)
    pixels, channel_order = (_decode_compressed if is_compressed(message) else _decode_raw)(message)
    return _build_frame(pixels, channel_order, bit_depth)


@dataclass(frozen=True)
class SourceFrame:
    """One frame of a camera. Its pixels are converted on demand, so dropping it costs little.

    Attributes:
        message: The message that carried the frame, and has its stamp.
        video_frame: The decoded frame, if `message` is a video packet.
    """

    message: Any
    video_frame: "av.VideoFrame | None" = None

    @property
    def is_keyframe(self) -> bool:
        """Whether the frame can be decoded without earlier messages."""
        return self.video_frame is None or bool(self.video_frame.key_frame)

    def describe_format(self) -> str:
        """Return the size and the encoding, as in `640×480 rgb8`. It may raise `InputError`."""
        frame = self.video_frame or self.message
        if hasattr(frame, "width"):
            height, width = frame.height, frame.width
        else:
            height, width = self.decode_pixels().pixels.shape[:2]
        return f"{width}×{height} {get_format(self.message)[:60]}"

    def decode_pixels(self, bit_depth: int | BitDepthDetector = 0) -> Frame:
        """Return the frame. The argument and the errors are those of `decode_message`."""
        if (frame := self.video_frame) is None:
            return decode_message(self.message, bit_depth)
        from uw_enhance.media.video import convert_to_rgb  # PyAV is optional

        # An FFMPEGPacket's encoding is CODEC;AV_FORMAT;ENCODER_INPUT_ENCODING;ORIGINAL_ENCODING.
        if match := re.search(r"^[^;]*;[^;]*;(mono|bayer_[rgb]{4})8;", get_format(self.message)):
            luma = frame.planes[0]  # it has the single channel, unconverted
            pixels = np.frombuffer(memoryview(luma), np.uint8).reshape(luma.height, -1)
            return _build_frame(np.ascontiguousarray(pixels[:, : luma.width]), match[1], 16)
        if hasattr(self.message, "pts") and frame.colorspace == _AVCOL_SPC_UNSPECIFIED:
            frame.colorspace = _AVCOL_SPC_BT601  # ffmpeg_image_transport uses it at every size
        return Frame.from_array(convert_to_rgb(frame))


class MessageDecoder:
    """Turns the messages of one topic, which may be images or video packets, into frames.

    Every packet of a video must be passed to it in order, even if its frame will be dropped.
    """

    def __init__(self) -> None:
        self._video: VideoDecoder[Any] | None = None

    @property
    def is_waiting_for_keyframe(self) -> bool:
        """Whether the topic has video, of which packets are skipped until the next keyframe."""
        return self._video is not None and not self._video.is_synchronized

    def read_frames(self, message: Any) -> list[SourceFrame]:
        """Return the frames that `message` completes: one for an image, any number for a packet.

        Raises:
            InputError: A video packet is corrupt, or has depth data. Later ones can still be read.
        """
        if not (codec := get_video_codec(message)):
            self._video = None
            return [SourceFrame(message)]
        _reject_depth(message)
        if self._video is None or self._video.codec != codec:
            from uw_enhance.media.video_codec import VideoDecoder  # PyAV is optional

            self._video = VideoDecoder(codec)
        frames = self._video.decode_packet(message.data, message)
        return [SourceFrame(packet, frame) for frame, packet in frames]

    def resynchronize(self) -> None:
        """Skip video packets until the next keyframe. Call it when messages were lost."""
        if self._video:
            self._video.resynchronize()

    def flush(self) -> list[SourceFrame]:
        """Return the frames that a video with B-frames still holds at its end."""
        frames = self._video.flush() if self._video else []
        return [SourceFrame(packet, frame) for frame, packet in frames]


def _reject_depth(message: Any) -> None:
    if is_depth(message):
        raise UnsupportedFormatError("this is a depth image, which cannot be enhanced")


def _build_frame(
    pixels: ImageArray, channel_order: str, bit_depth: int | BitDepthDetector
) -> Frame:
    if channel_order in _BAYER:
        if min(pixels.shape) < 3:
            raise InputError("a Bayer frame needs at least 3×3 pixels")
        pixels = cv2.cvtColor(pixels, _BAYER[channel_order])
    elif pixels.shape[2:] == (4,):
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
    detector = BitDepthDetector(bit_depth) if isinstance(bit_depth, int) else bit_depth
    bits = detector.detect_bits(pixels)
    return Frame(pixels, PixelFormat(channel_order.startswith("bgr"), bits))


@contextmanager
def translate_decoder_errors(origin: object) -> Iterator[None]:
    """Suppress an image decoder's warnings, and raise its errors as `InputError` about `origin`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{origin} exceeds the limit of 64 megapixels") from error
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    except ModuleNotFoundError:  # `run_command` names the extra to install
        raise
    except Exception as error:  # each decoder has its own exception types
        raise InputError(f"{origin} is corrupt, or is not an image ({error})") from error


def decode_image(data: Buffer, flags: int, origin: object) -> ImageArray:
    """Decode a compressed buffer with `cv2.imdecode`, after checking the size in its header.

    Args:
        data: The bytes of a JPEG, PNG, TIFF, WebP or BMP image.
        flags: A `cv2.IMREAD_*` value, which determines the shape and dtype. Color is BGR.
        origin: The name of the data in error messages.

    Raises:
        InputError: The data is corrupt, or the image is too large.
    """
    with translate_decoder_errors(origin), Image.open(io.BytesIO(data)) as image:
        check_frame_size(*image.size)
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if pixels is None:
            raise ValueError("OpenCV cannot decode it")
    return pixels


def _get_plane(message: Any, rows: int, row_bytes: int, step: int, offset: int = 0) -> ImageArray:
    """Return a `rows`×`row_bytes` uint8 view of the data from byte `offset`, without padding."""
    data = np.frombuffer(message.data, np.uint8)
    description = f"a {message.width}×{message.height} {message.encoding} frame"
    if step < row_bytes:
        raise InputError(f"step {message.step} is too small for {description}")
    if len(data) < offset + rows * step:
        raise InputError(f"the buffer is too short: {len(data)} bytes for {description}")
    return data[offset : offset + rows * step].reshape(rows, step)[:, :row_bytes]


def _decode_raw(message: Any) -> tuple[ImageArray, str]:
    """Return an `Image`'s pixels and channel order: a key of `_CHANNEL_COUNTS` or `_BAYER`."""
    width, height, step = message.width, message.height, message.step
    check_frame_size(width, height)
    encoding = _ALIASES.get(message.encoding.lower(), message.encoding.lower())
    if encoding in (*_PACKED_YUV, *_PLANAR_YUV, "nv24"):
        return _decode_yuv(message, encoding), "rgb"
    match = re.fullmatch(r"([a-z_]+)(8|16)", encoding)
    if not match or match[1] not in _CHANNEL_COUNTS | _BAYER:
        raise UnsupportedFormatError(f"unknown encoding {message.encoding[:40]!r}")
    channel_count, item_size = _CHANNEL_COUNTS.get(match[1], 1), int(match[2]) // 8
    stored_dtype = np.dtype(f"{'>' if message.is_bigendian else '<'}u{item_size}")
    values = _get_plane(message, height, width * channel_count * item_size, step).view(stored_dtype)
    shape = (height, width, channel_count) if channel_count > 1 else (height, width)
    return np.require(values, f"=u{item_size}", ["C", "A"]).reshape(shape), match[1]


def _decode_yuv(message: Any, encoding: str) -> ImageArray:
    width, height, step = message.width, message.height, message.step
    if (width % 2 and encoding != "nv24") or (height % 2 and encoding in _PLANAR_YUV):
        raise InputError(f"{encoding} does not support the odd size {width}×{height}")
    if encoding in _PACKED_YUV:
        packed = _get_plane(message, height, 2 * width, step).reshape(height, width, 2)
        return cv2.cvtColor(packed, _PACKED_YUV[encoding])
    if encoding in _PLANAR_YUV:
        planes = _get_plane(message, height * 3 // 2, width, step)
        return cv2.cvtColor(planes, _PLANAR_YUV[encoding])
    luma = _get_plane(message, height, width, step)
    chroma = _get_plane(message, height, 2 * width, 2 * step, height * step)
    return _NV24_CONVERTER.convert_to_rgb([luma, *cv2.split(chroma.reshape(height, width, 2))])


def _decode_compressed(message: Any) -> tuple[ImageArray, str]:
    """Return a `CompressedImage`'s pixels and channel order.

    Its `format` is `jpeg`, `png`, or `ORIGINAL_ENCODING; CODEC compressed STORED_ENCODING`. An
    empty `STORED_ENCODING` means that the original's channels were stored without conversion.
    """
    name = get_format(message)
    if get_video_codec(message):
        raise UnsupportedFormatError("a video packet cannot be decoded without its stream")
    origin = f"the {name[:60]!r} data"
    try:
        pixels = decode_image(message.data, cv2.IMREAD_UNCHANGED, origin)
    except InputError as error:
        if re.search(_STILL_CODECS, name):
            raise
        raise UnsupportedFormatError(f"the format {name[:60]!r} is not supported") from error
    if pixels.dtype not in (np.uint8, np.uint16):
        text = f"{origin} has {pixels.dtype} values: only 8 and 16 bits are supported"
        raise UnsupportedFormatError(text)
    original = name.partition(";")[0]
    _, separator, stored = name.partition(" compressed")
    channel_order = (stored.strip() or original.strip()).rstrip("0123456789")
    if pixels.ndim == 2:
        return pixels, channel_order if channel_order in _BAYER else "mono"
    return pixels, "rgb" if separator and channel_order.startswith("rgb") else "bgr"
