"""The `Decoder` implementations of the sources that use PyAV."""

import av
import numpy as np

from uw_enhance.frame import Frame
from uw_enhance.live.source import Gap, InputFrame, Packet
from uw_enhance.media.video import convert_to_rgb, rotate_upright
from uw_enhance.media.video_codec import VideoDecoder

ANNEX_B_CODECS = ("h264", "hevc")


def _wrap_frame(frame: av.VideoFrame, arrival_s: float, is_damaged: bool) -> InputFrame:
    def decode_pixels(_: object) -> Frame:
        return Frame.from_array(np.ascontiguousarray(rotate_upright(convert_to_rgb(frame), frame)))

    return InputFrame(decode_pixels, arrival_s, is_damaged)


class AnnexBDecoder:
    """Decodes the access units of `codec`. `parameter_sets` are those received out of band."""

    def __init__(self, codec: str, parameter_sets: bytes = b"") -> None:
        self._decoder = VideoDecoder[float](codec, conceal_errors=True)
        if b"\0\0\1" in parameter_sets[:4]:
            self._decoder.decode_packet(parameter_sets, 0)

    @property
    def is_waiting_for_keyframe(self) -> bool:
        return not self._decoder.is_synchronized

    def decode_packet(self, packet: Packet) -> list[InputFrame]:
        if Gap.RESTART in packet.gap:
            self._decoder.flush()
        frames = self._decoder.decode_packet(packet.data, packet.arrival_s, Gap.LOSS in packet.gap)
        return [_wrap_frame(*item, self._decoder.is_damaged) for item in frames]


class PassthroughDecoder:
    """The decoder of packets whose data is a frame that the source has already decoded."""

    is_waiting_for_keyframe = False

    def decode_packet(self, packet: Packet) -> list[InputFrame]:
        return [_wrap_frame(packet.data, packet.arrival_s, packet.data.is_corrupt)]
