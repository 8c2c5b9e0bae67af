"""The audio, subtitle, data and attachment streams of an output video."""

import io
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Discard, Stream

from uw_enhance.media.video_file.containers import MUXING_ERRORS, ContainerType
from uw_enhance.media.video_file.reader import open_input
from uw_enhance.media.video_file.timestamps import PacketClock

_AUDIO_ENCODERS = {"matroska": "flac", "webm": "libopus"}  # the others get AAC
_AUDIO_TRIAL_PACKET_COUNT, _BIT_RATE_PER_CHANNEL, _DEFAULT_SAMPLE_RATE = 16, 96_000, 48_000


class CopiedTrack:
    """Copies the packets of `source` to a new stream of `container`."""

    def __init__(self, container: OutputContainer, source: Stream) -> None:
        self._container, self._source = container, source
        self._last_dts: int | None = None
        self.stream = self._add_stream()
        self.stream.metadata.update(source.metadata)
        self.stream.disposition = source.disposition

    def _add_stream(self) -> Stream:
        return self._container.add_stream_from_template(self._source, opaque=True)

    def write_packet(self, packet: "av.Packet[Any]") -> None:
        """Write the next `packet` of the source, which has a presentation time."""
        self._container.start_encoding()  # sets the stream's time base
        packet.rescale_ts(self.stream.time_base)
        pts = packet.pts or 0
        dts = pts if packet.dts is None else packet.dts
        if self._last_dts is not None:  # muxers reject a timestamp that does not increase
            dts = max(dts, self._last_dts + 1)
        packet.pts, packet.dts, packet.stream, self._last_dts = max(pts, dts), dts, self.stream, dts
        self._container.mux(packet)

    def flush(self) -> None:
        """Write anything that is still buffered."""


class TranscodedTrack(CopiedTrack):
    """Encodes the audio stream `source` with a codec that `container` can store."""

    def _add_stream(self) -> Stream:
        decoder = self._source.codec_context
        if not isinstance(decoder, av.AudioCodecContext):
            raise ValueError("the stream has no audio decoder")
        codec = av.Codec(_AUDIO_ENCODERS.get(self._container.format.name, "aac"), "w")
        is_supported = decoder.sample_rate in (codec.audio_rates or [decoder.sample_rate])
        rate = decoder.sample_rate if is_supported else _DEFAULT_SAMPLE_RATE
        # A count selects the default layout, for a source that states none.
        stream = self._container.add_stream(codec.name, rate, layout=f"{decoder.channels}c")
        assert isinstance(stream, av.AudioStream)
        self._encoder = stream.codec_context
        self._encoder.bit_rate = _BIT_RATE_PER_CHANNEL * decoder.channels
        if codec.name == "flac" and decoder.format and decoder.format.bits > 16:
            self._encoder.format = "s32"
        self._input_format: tuple[str, str, int] | None = None
        return stream

    def write_packet(self, packet: "av.Packet[Any] | None") -> None:
        encoder = self._encoder
        self._container.start_encoding()
        for frame in self._source.decode(packet):
            # A resampler accepts one input format, and a broadcast may change it.
            input_format = frame.format.name, frame.layout.name, frame.sample_rate
            if input_format != self._input_format:
                self._resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.rate)
                self._input_format = input_format
            for resampled in self._resampler.resample(frame):
                self._encode_frame(resampled)

    def _encode_frame(self, frame: av.AudioFrame | None) -> None:
        for packet in self._encoder.encode(frame):
            super().write_packet(packet)

    def flush(self) -> None:
        self.write_packet(None)
        self._encode_frame(None)


type TrackType = Callable[[OutputContainer, Stream], CopiedTrack]


def describe_stream(stream: Stream) -> str:
    """Return the name of `stream` in a report, such as "data stream 3 (bin_data, GoPro MET)"."""
    details = [stream.name or "unknown codec", stream.metadata.get("handler_name", "").strip()]
    return f"{stream.type} stream {stream.index} ({', '.join(filter(None, details))})"


def _can_store(track_type: TrackType, path: Path, index: int, output: ContainerType) -> bool:
    """Return whether the first packets of stream `index` of `path` are readable after a write."""
    file, clock = io.BytesIO(), PacketClock(1, allows_gaps=True)
    with open_input(path) as container:
        source = container.streams[index]
        for stream in container.streams:
            stream.discard = Discard.default if stream.index == index else Discard.all
        packet_count = {"audio": _AUDIO_TRIAL_PACKET_COUNT, "attachment": 0}.get(source.type, 1)
        try:
            packets = list(
                islice((item for item in container.demux(source) if item.size), packet_count)
            )
            with output.write_trial(file) as trial:
                track = track_type(trial, source)
                expected_id = track.stream.cctx and track.stream.cctx.codec.id
                for packet in packets:
                    clock.adjust_packet(packet)
                    shift_packet(packet, source.start_time or 0)
                    track.write_packet(packet)
                track.flush()
            if not packets:
                return source.type == "attachment" and output.name == "matroska"
            # Some muxers accept any codec, and write a stream that nothing can identify.
            with output.read_trial(file) as result:
                return any(
                    (item.type, item.cctx and item.cctx.codec.id) == (source.type, expected_id)
                    and item.name
                    for item in result.streams
                )
        except MUXING_ERRORS:
            return False


def shift_packet(packet: "av.Packet[Any]", offset: int) -> None:
    """Subtract `offset`, in the time base of `packet`, from its timestamps."""
    packet.pts, packet.dts = (
        None if time is None else time - offset for time in (packet.pts, packet.dts)
    )


def select_track_type(path: Path, stream: Stream, output: ContainerType) -> TrackType | None:
    """Return how `output` can store `stream` of the file `path`; None if it cannot."""
    if stream.type == "video" or (stream.type != "attachment" and not stream.name):
        return None
    track_types = (CopiedTrack, TranscodedTrack) if stream.type == "audio" else (CopiedTrack,)
    return next(
        (item for item in track_types if _can_store(item, path, stream.index, output)), None
    )
