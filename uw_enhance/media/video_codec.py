"""Streaming H.264 and H.265: one Annex B access unit per packet, with no container."""

from collections.abc import Buffer
from fractions import Fraction
from typing import NamedTuple, cast

import av
import cv2
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from uw_enhance.errors import InputError
from uw_enhance.frame import MAX_PIXELS, ImageArray
from uw_enhance.media.yuv import BT709, YuvConverter

_NAL_START = b"\x00\x00\x01"
_H264_RECOVERY_POINT = b"\x06\x06"  # the NAL unit type of an SEI message, and its payload type
_MAX_REORDERED_PACKETS = 64  # the standards allow 16 frames
_KEYFRAME_PERIOD_S = 1.0
_INITIAL_RATE_HZ, _MAX_RATE_HZ, _RATE_TOLERANCE = 30.0, 240.0, 0.1
_BUFFER_DURATION_S = 0.3  # of the rate control: the longest time that one frame takes on the link
_CRF, _AVCOL_BT709 = 18, 1
_MIN_SIDE = 16  # of libx265


class _Codec(NamedTuple):
    """The encoder of a codec, and the types of its NAL units."""

    encoder: str
    encoder_options: dict[str, str]
    type_shift: int
    type_mask: int
    slices: range
    keyframe_slices: range
    parameter_sets: range
    sps: int


_X265_OPTIONS = {"x265-params": "log-level=none:repeat-headers=1:open-gop=0:info=0"}
_CODECS = {
    "h264": _Codec("libx264", {}, 0, 0x1F, range(1, 6), range(5, 6), range(7, 9), 7),
    "hevc": _Codec("libx265", _X265_OPTIONS, 1, 0x3F, range(32), range(16, 22), range(32, 35), 33),
}


class VideoDecoder[Tag]:
    """Decodes the packets of one stream in order, and adds no delay of its own.

    It starts at the first keyframe. After a corrupt or lost packet it resumes at the next keyframe,
    because the frames until then would be predicted from a wrong reference.

    Args:
        codec: `h264` or `hevc`.
        conceal_errors: Whether to continue after such a packet, with the missing parts of the image
            taken from earlier frames. FFmpeg cannot do that for H.265, where this has no effect.

    Attributes:
        is_synchronized: False while the decoder skips packets until a keyframe.
        is_damaged: Whether an error was concealed since the last keyframe.
    """

    def __init__(self, codec: str, conceal_errors: bool = False) -> None:
        self.codec, self.is_synchronized, self.is_damaged = codec, False, False
        self._conceals_errors = conceal_errors and codec == "h264"
        self._context, self._sps = self._open_context(), b""
        self._tags: dict[int, Tag] = {}  # by packet index, until the packet's frame is output
        self._packet_index = 0
        self._parameter_sets = b""  # received without a frame, since the last frame
        self._drained: list[tuple[av.VideoFrame, Tag]] = []

    def decode_packet(
        self, data: Buffer, tag: Tag, is_incomplete: bool = False
    ) -> list[tuple[av.VideoFrame, Tag]]:
        """Return the frames that `data` completes, each with the `tag` of its own packet.

        A stream with B-frames returns earlier packets' frames, in display order. `is_incomplete`
        means that data was lost in or before the packet, which FFmpeg does not always detect.

        Raises:
            InputError: The packet is corrupt. Later packets can still be decoded.
        """
        payload, codec = bytes(data), _CODECS[self.codec]
        units = [
            (unit[0] >> codec.type_shift & codec.type_mask, unit)
            for unit in payload.split(_NAL_START)[1:]
            if unit
        ]
        if not units:
            self._handle_error()
            raise InputError(f"the {self.codec} packet is corrupt: it has no Annex B start code")
        sps = b"".join(unit.rstrip(b"\0") for unit_type, unit in units if unit_type == codec.sps)
        if sps not in (b"", self._sps):  # a context would keep the previous stream's frame delay
            self.resynchronize()
            self._context, self._sps = self._open_context(), sps
        if not any(unit_type in codec.slices for unit_type, _ in units):
            if is_incomplete:
                self._handle_error()
            if any(unit_type in codec.parameter_sets for unit_type, _ in units):
                self._parameter_sets = self._parameter_sets[-(1 << 16) :] + payload
            return []
        # A stream with periodic intra refresh or open GOPs has recovery points, not IDR frames.
        if any(
            unit_type in codec.keyframe_slices or unit.startswith(_H264_RECOVERY_POINT)
            for unit_type, unit in units
        ):
            # A camera may repeat its parameter sets less often than its keyframes.
            self.is_synchronized = bool(self._sps) or not self._conceals_errors
            self.is_damaged = False
        if is_incomplete:
            self._handle_error()
        frames = self._decode_slices(payload, tag) if self.is_synchronized else []
        drained, self._drained = self._drained, []
        return drained + frames

    def resynchronize(self) -> None:
        """Skip packets until the next keyframe. Call it when packets were lost."""
        self._drained = self.flush()

    def flush(self) -> list[tuple[av.VideoFrame, Tag]]:
        """Return the frames that are held for reordering, and wait for the next keyframe."""
        frames, self._drained = self._drained, []
        if self.is_synchronized:
            self.is_synchronized = False
            try:
                frames += self._attach_tags(self._context.decode(None))
            except av.FFmpegError:
                pass  # the corrupt packet that caused this has been reported
            finally:
                self._context.flush_buffers()
                self._tags.clear()
        return frames

    def _handle_error(self) -> None:
        if self._conceals_errors:
            self.is_damaged = True
        else:
            self.resynchronize()

    def _open_context(self) -> av.VideoCodecContext:
        context = cast(av.VideoCodecContext, av.CodecContext.create(self.codec, "r"))
        # Frame threading delays each frame, and slice threading hides a missing slice.
        context.thread_count = 1
        strictness = {} if self._conceals_errors else {"err_detect": "explode"}
        context.options = {"max_pixels": str(MAX_PIXELS), **strictness}
        return context

    def _decode_slices(self, payload: bytes, tag: Tag) -> list[tuple[av.VideoFrame, Tag]]:
        payload, self._parameter_sets = self._parameter_sets + payload, b""
        packet = av.Packet(len(payload))  # FFmpeg reads past the end, and this adds its padding
        packet.update(payload)
        packet.pts = self._packet_index = self._packet_index + 1
        self._tags[packet.pts] = tag
        self._tags.pop(packet.pts - _MAX_REORDERED_PACKETS, None)
        try:
            frames = self._context.decode(packet)
            is_corrupt = any(frame.is_corrupt for frame in frames)
            if self._conceals_errors or not is_corrupt:
                self.is_damaged |= is_corrupt
                return self._attach_tags(frames)
            reason = "a frame is incomplete"
        except av.FFmpegError as error:
            reason = str(error.strerror)
        del self._tags[packet.pts]
        self._handle_error()
        raise InputError(f"the {self.codec} packet is corrupt ({reason})")

    def _attach_tags(self, frames: list[av.VideoFrame]) -> list[tuple[av.VideoFrame, Tag]]:
        return [
            (frame, self._tags.pop(frame.pts))
            for frame in frames
            if frame.pts is not None and frame.pts in self._tags
            if self._conceals_errors or not frame.is_corrupt
        ]


class EncodedFrame(NamedTuple):
    """One access unit. A keyframe includes the parameter sets, so a decoder can start there."""

    data: bytes
    codec: str
    is_keyframe: bool
    frame_index: int
    width: int
    height: int


class VideoEncoder:
    """Encodes each frame to one packet at once: 4:2:0 BT.709, no B-frames, a keyframe each second.

    The size and the frame rate may change at any frame. Sizes are padded to even numbers.

    Args:
        codec: `h264` or `hevc`.
        bit_rate: The maximum mean rate in bit/s; 0 selects constant, visually lossless quality.
    """

    def __init__(self, codec: str = "h264", bit_rate: int = 0) -> None:
        self.codec, self.bit_rate = codec, bit_rate
        self._context: av.VideoCodecContext | None = None
        self._converter = YuvConverter(BT709, full_range=False)
        self._rate_hz, self._frame_count = _INITIAL_RATE_HZ, 0
        self._times_s: list[float] = []  # of the frames since the last keyframe

    def encode_frame(self, rgb: ImageArray, time_s: float, keyframe: bool = False) -> EncodedFrame:
        """Encode H×W×3 RGB or H×W mono uint8 pixels.

        Args:
            rgb: The frame.
            time_s: The time of the frame, from which the encoder measures the frame rate.
            keyframe: Whether to force a keyframe.
        """
        rgb = cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB) if rgb.ndim == 2 else rgb
        height, width = (max(_MIN_SIDE, side + side % 2) for side in rgb.shape[:2])
        if (height, width) != rgb.shape[:2]:
            padding = 0, height - rgb.shape[0], 0, width - rgb.shape[1]
            rgb = cv2.copyMakeBorder(rgb, *padding, cv2.BORDER_REPLICATE)
        keyframe |= self._advance_time(time_s)
        if self._context is None or (self._context.width, self._context.height) != (width, height):
            self._context = self._open_context(width, height)
        planes = np.empty((height * 3 // 2, width), np.uint8)
        self._converter.fill_planes(
            rgb, [planes[:height], *planes[height:].reshape(2, height // 2, width // 2)]
        )
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts, self._frame_count = self._frame_count, self._frame_count + 1
        if keyframe:
            frame.pict_type = PictureType.I
        (packet,) = self._context.encode(frame)
        return EncodedFrame(bytes(packet), self.codec, packet.is_keyframe, frame.pts, width, height)

    def _advance_time(self, time_s: float) -> bool:
        """Return whether a keyframe is due. If the frame rate has changed, close the context."""
        times_s = self._times_s
        times_s.append(time_s)
        period_s = _KEYFRAME_PERIOD_S
        if abs(time_s - times_s[0]) < period_s and len(times_s) - 1 < self._rate_hz * period_s:
            return False
        intervals_s = [interval_s for interval_s in np.diff(times_s) if abs(interval_s) < period_s]
        mean_s = max(float(np.mean(intervals_s or period_s)), 1 / _MAX_RATE_HZ)
        # Without lookahead, the rate control divides the bit rate by a fixed frame rate.
        if abs(self._rate_hz * mean_s - 1) > _RATE_TOLERANCE:
            self._rate_hz, self._context = 1 / mean_s, None
        self._times_s = [time_s]
        return True

    def _open_context(self, width: int, height: int) -> av.VideoCodecContext:
        codec = _CODECS[self.codec]
        context = cast(av.VideoCodecContext, av.CodecContext.create(codec.encoder, "w"))
        context.width, context.height, context.pix_fmt = width, height, "yuv420p"
        context.framerate = Fraction(self._rate_hz).limit_denominator(100)
        context.time_base = 1 / context.framerate
        context.colorspace = context.color_primaries = context.color_trc = _AVCOL_BT709
        context.color_range, context.thread_type = ColorRange.MPEG, "SLICE"
        context.gop_size = 2 * int(_MAX_RATE_HZ)  # `_advance_time` places the keyframes
        options = {"preset": "ultrafast", "tune": "zerolatency", "forced-idr": "1"}
        options["crf"] = str(_CRF)
        if self.bit_rate:
            options["maxrate"] = str(self.bit_rate)
            options["bufsize"] = str(round(self.bit_rate * _BUFFER_DURATION_S))
        context.options = {**options, **codec.encoder_options}
        return context
