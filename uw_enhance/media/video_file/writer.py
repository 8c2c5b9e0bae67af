"""`VideoWriter`: encodes RGB frames, and carries over the rest of their source file."""

import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type
from av.video.frame import PictureType

from uw_enhance.frame import Frame, ImageArray, PixelFormat
from uw_enhance.media import video
from uw_enhance.media.video_file import metadata, tracks
from uw_enhance.media.video_file.containers import ContainerType
from uw_enhance.media.video_file.encoder import EncoderPlan, EncoderSettings, complete_plan
from uw_enhance.media.video_file.reader import VideoItem, VideoReader

_MAX_TIMING_ERROR_S = 0.002


class VideoSource(NamedTuple):
    """The frames to write.

    Attributes:
        first: The first frame, which provides the size, color and rotation.
        rate: The frame rate in Hz.
        time_base: The unit of the frames' timestamps in seconds.
        reader: The frames' file, if they have one. It provides the metadata and other streams.
        start_s: The start of the range that is read from `reader`.
        end_s: The end of that range.
    """

    first: av.VideoFrame
    rate: Fraction
    time_base: Fraction
    reader: VideoReader | None = None
    start_s: float = 0
    end_s: float = math.inf


def _plan_encoder(
    output: ContainerType, source: VideoSource, settings: EncoderSettings, side_by_side: bool
) -> EncoderPlan:
    first = source.first
    # Where rotation cannot be stored as metadata, it is applied to the pixels.
    keeps_layout = not side_by_side and (output.has_rotation or not first.rotation)
    is_transposed = not keeps_layout and round(first.rotation / 90) % 2 == 1
    width, height = (first.height, first.width) if is_transposed else (first.width, first.height)
    plan = EncoderPlan(
        settings,
        output,
        first,
        source.reader.stream if source.reader else None,
        (2 * width if side_by_side else width, height),
        source.rate,
        1 / source.rate if output.name == "avi" else source.time_base,  # AVI has frame numbers
        keeps_layout,
        is_transposed,
    )
    return complete_plan(plan)


def _select_offset_s(output: ContainerType, source: VideoSource) -> float:
    """Return the source's timestamp, in seconds, that becomes 0. Usually it is 0 itself."""
    if not (reader := source.reader):
        return 0
    if source.start_s:
        return reader.origin_s + source.start_s
    if output.name == "avi" or (reader.has_arbitrary_clock and output.name != "mpegts"):
        return (reader.container.start_time or 0) / av.time_base
    return 0


class VideoWriter:
    """Writes a video file. An encoder or container that cannot work is rejected on construction.

    Args:
        path: The output file. Its suffix selects the container.
        source: The frames' format, and the file to copy everything else from.
        settings: The encoder and its quality.
        side_by_side: Whether each frame consists of two images.
        on_error: Receives a message for each corrupt packet of another stream.

    Attributes:
        warnings: A message for each conversion that a user may not expect.
    """

    def __init__(
        self,
        path: Path,
        source: VideoSource,
        settings: EncoderSettings,
        side_by_side: bool,
        on_error: Callable[[str], None],
    ) -> None:
        self._path, self._source, self._on_error = path, source, on_error
        reader, output = source.reader, ContainerType(path)
        self._plan = plan = _plan_encoder(output, source, settings, side_by_side)
        self._bit_count = av.VideoFormat(plan.planar_format).components[0].bits
        self._converter = video.create_converter(source.first, self._bit_count)
        self._offset_s, self._last_pts = _select_offset_s(output, source), -math.inf
        self._tracks: dict[int, tracks.CopiedTrack] = {}
        self._omissions: dict[str, None] = {}
        self.warnings: list[str] = []
        if "444" in plan.planar_format and video.get_subsampling(source.first) != "444":
            self.warnings.append("its odd size needs 4:4:4 chroma, which many players cannot show")
        has_custom_tags = bool(reader and metadata.has_custom_tags(reader.container))
        self._container = output.open_output(str(path.absolute()), has_custom_tags)
        self._stream = plan.add_stream(self._container)
        if reader:
            range_s = self._offset_s, reader.origin_s + source.end_s
            metadata.copy_metadata(reader, self._container, self._stream, range_s)
            self._add_tracks(reader)
        self._container.start_encoding()

    def _add_tracks(self, reader: VideoReader) -> None:
        for stream in reader.container.streams:
            # Muxers create the data streams of the timecode and the chapters from the metadata.
            is_generated = stream.type == "data" and (
                "timecode" in stream.metadata
                or (
                    reader.container.chapters()
                    and stream.metadata.get("handler_name") == "SubtitleHandler"
                )
            )
            if stream.index == reader.stream.index or is_generated:
                continue
            description = tracks.describe_stream(stream)
            if track_type := tracks.select_track_type(reader.path, stream, self._plan.output):
                track = self._tracks[stream.index] = track_type(self._container, stream)
                if isinstance(track, tracks.TranscodedTrack):
                    self.warnings.append(f"{description} is transcoded to {track.stream.name}")
            else:
                self._omissions[description] = None

    def build_frame(self, source: av.VideoFrame, images: list[ImageArray]) -> av.VideoFrame:
        """Return the next frame for `write_item`, with the size and bit depth of the first frame.

        Args:
            source: The input frame, which provides the timestamp. It may be overwritten.
            images: One RGB or mono image, or two of one shape and dtype if `side_by_side` is set.
        """
        plan = self._plan
        if not plan.keeps_layout:
            images = [video.rotate_upright(image, plan.first) for image in images]
        rgb = np.hstack(images) if len(images) > 1 else images[0]
        if rgb.ndim == 2:
            rgb = cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB)
        if rgb.shape[1::-1] != plan.size:
            rgb = cv2.resize(rgb, plan.size)
            self._omissions["the change of frame size"] = None
        if (rgb.itemsize > 1) != (self._bit_count > 8):
            rgb = Frame.from_array(rgb).convert(PixelFormat(bits=16 if self._bit_count > 8 else 8))
        if plan.keeps_layout and (source.interlaced_frame or Type.A53_CC in source.side_data):
            # Only a decoded frame can carry a field order and closed captions to the encoder.
            frame = source.reformat(*plan.size, plan.planar_format)
            frame.make_writable()
            frame.pict_type = PictureType.NONE
        else:
            frame = av.VideoFrame(*plan.size, plan.planar_format)
        video.fill_frame(frame, rgb, self._converter)
        frame.color_range, frame.colorspace = (
            self._stream.cctx.color_range,
            self._stream.cctx.colorspace,
        )
        scale = self._source.time_base / plan.time_base
        exact_pts = float((source.pts or 0) * scale) - round(self._offset_s / plan.time_base)
        frame.pts = self._last_pts = int(max(round(exact_pts), self._last_pts + 1))
        frame.duration, frame.time_base = round(source.duration * scale), plan.time_base
        if abs(frame.pts - exact_pts) * plan.time_base > _MAX_TIMING_ERROR_S:
            self._omissions["exact frame times"] = None
        return frame

    def write_item(self, item: VideoItem) -> None:
        """Write a frame from `build_frame`, or another stream's packet."""
        if isinstance(item, av.VideoFrame):
            self._container.mux(self._stream.encode(item))
        elif track := self._tracks.get(index := item.stream_index):
            time_s = (item.pts or 0) * float(item.time_base)
            tracks.shift_packet(item, round(self._offset_s / float(item.time_base)))
            try:
                track.write_packet(item)
            except av.InvalidDataError:
                self._on_error(f"the packet of stream {index} at {time_s:.3f} s is corrupt")

    def finalize_file(self) -> list[str]:
        """Complete the file, and return a name for each part of the source that it lacks."""
        self._container.mux(self._stream.encode(None))
        for track in self._tracks.values():
            track.flush()
        self._container.close()
        reader, first = self._source.reader, self._source.first
        lost = metadata.list_lost_metadata(reader, first, self._path) if reader else []
        return [*self._omissions, *lost]

    def close(self) -> None:
        self._container.close()
