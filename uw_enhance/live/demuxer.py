"""The packets of a live container that FFmpeg demultiplexes."""

import time
from collections.abc import Iterator
from contextlib import suppress

import av
from av.container import InputContainer

from uw_enhance.live.decoders import ANNEX_B_CODECS, AnnexBDecoder, PassthroughDecoder
from uw_enhance.live.source import Gap, Packet
from uw_enhance.media.encodings import UnsupportedFormatError

# By default FFmpeg buffers up to five seconds to find values that the decoder finds by itself.
NO_PROBING_OPTIONS = {"analyzeduration": "1", "fpsprobesize": "0"}
_AVCOL_SPC_UNSPECIFIED, _AVCOL_SPC_BT601 = 2, 6


def select_video_stream(container: InputContainer, name: str) -> av.VideoStream:
    """Return the first video stream of `container`, or raise `UnsupportedFormatError`."""
    stream = next(iter(container.streams.video), None)
    if stream is None or stream.codec_context is None:
        raise UnsupportedFormatError(f"{name} has no video in a supported codec: send H.264")
    return stream


def demux_packets(container: InputContainer, name: str) -> Iterator[Packet]:
    """Yield the video packets of `container`, which is `name` in errors. Raises FFmpeg's errors."""
    stream = select_video_stream(container, name)
    context, packets = stream.codec_context, (p for p in container.demux(stream) if p.size)
    if (codec := context.codec.canonical_name) in ANNEX_B_CODECS:
        decoder = AnnexBDecoder(codec, context.extradata or b"")
        for packet in packets:
            gap = Gap.LOSS if packet.is_corrupt else Gap.NONE
            yield Packet(decoder, bytes(packet), time.monotonic(), gap)
        return
    context.thread_type = "SLICE"  # frame threading delays each frame
    for packet in packets:
        arrival_s = time.monotonic()
        with suppress(av.FFmpegError):  # a corrupt packet does not affect the connection
            for frame in packet.decode():
                if codec == "rawvideo" and frame.colorspace == _AVCOL_SPC_UNSPECIFIED:
                    frame.colorspace = _AVCOL_SPC_BT601  # USB cameras use it at every size
                yield Packet(PassthroughDecoder(), frame, arrival_s)
