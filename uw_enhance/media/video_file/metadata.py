"""A video's tags, chapters and side data: what is copied, and what an output turns out to lack."""

import re
import struct
from contextlib import closing
from pathlib import Path

import av
from av.container import Container, OutputContainer
from av.sidedata.sidedata import Type

from uw_enhance.media.video_file.reader import VideoReader

# These tags describe the source's encoding, so they do not apply to the output.
_ENCODING_TAGS = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|software|handler_name|vendor_id|rotate"
    r"|(duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
_SIDE_DATA_NAMES = {
    Type.SPHERICAL: "spherical (360°) projection",
    Type.STEREO3D: "stereo 3D layout",
    Type.MASTERING_DISPLAY_METADATA: "HDR mastering display metadata",
    Type.CONTENT_LIGHT_LEVEL: "HDR content light level",
    Type.DYNAMIC_HDR_PLUS: "HDR10+ metadata",
    Type.DYNAMIC_HDR_VIVID: "HDR Vivid metadata",
    Type.DOVI_METADATA: "Dolby Vision HDR metadata",
    Type.AMBIENT_VIEWING_ENVIRONMENT: "HDR ambient viewing environment",
    Type.A53_CC: "closed captions",
    Type.ICC_PROFILE: "ICC profile",
    Type.S12M_TIMECODE: "per-frame timecode",
    Type.GOP_TIMECODE: "per-frame timecode",
}
_MASTERING_DISPLAY = struct.Struct("20i2i")  # AVMasteringDisplayMetadata: ten rationals, two flags


def _drop_encoding_tags(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not _ENCODING_TAGS.fullmatch(key)}


def has_custom_tags(source: Container) -> bool:
    """Return whether `source` has reverse-DNS tags, as a phone's position and model are."""
    return any("." in key for key in source.metadata)


def copy_metadata(
    source: VideoReader,
    container: OutputContainer,
    stream: av.VideoStream,
    range_s: tuple[float, float],
) -> None:
    """Copy the tags and chapters of `source` to `container` and its video `stream`.

    `range_s` is the source's timestamp in seconds at the output's time 0, and at its end.
    """
    container.metadata.update(_drop_encoding_tags(source.container.metadata))
    stream.metadata.update(_drop_encoding_tags(source.stream.metadata))
    chapters, (offset_s, end_s) = [], range_s
    for chapter in source.container.chapters():
        unit_s = float(chapter["time_base"])
        start, end = max(chapter["start"], offset_s / unit_s), min(chapter["end"], end_s / unit_s)
        if start < end or start == end == chapter["start"]:
            chapter["start"], chapter["end"] = (round(t - offset_s / unit_s) for t in (start, end))
            chapters.append(chapter)
    container.set_chapters(chapters)
    if offset_s > source.origin_s:  # the timecode is that of the source's first frame
        for tags in (container.metadata, stream.metadata):
            tags.pop("timecode", None)


def format_hdr_parameters(frame: av.VideoFrame, mastering_key: str, level_key: str) -> list[str]:
    """Return the HDR10 side data of `frame` as `KEY=VALUE` parameters of x264 or x265."""
    parameters = []
    if data := frame.side_data.get(Type.MASTERING_DISPLAY_METADATA):
        *terms, has_primaries, has_luminance = _MASTERING_DISPLAY.unpack_from(bytes(data))
        if has_primaries and has_luminance:
            values = [a / b for a, b in zip(terms[::2], terms[1::2], strict=True)]
            red, green, blue, white = (
                f"({round(values[i] * 50_000)},{round(values[i + 1] * 50_000)})"
                for i in (0, 2, 4, 6)
            )
            luminance = f"({round(values[9] * 10_000)},{round(values[8] * 10_000)})"
            parameters.append(f"{mastering_key}=G{green}B{blue}R{red}WP{white}L{luminance}")
    if data := frame.side_data.get(Type.CONTENT_LIGHT_LEVEL):
        parameters.append("{}={},{}".format(level_key, *struct.unpack_from("2I", bytes(data))))
    return parameters


def _list_features(reader: VideoReader, frame: av.VideoFrame) -> list[str]:
    """Name each piece of metadata in the file of `reader`, whose first frame is `frame`."""
    tags = _drop_encoding_tags(reader.container.metadata | reader.stream.metadata)
    if any("timecode" in stream.metadata for stream in reader.container.streams):
        tags["timecode"] = "present"
    names = [f"{key.lower()} tag" for key, value in tags.items() if value not in ("", "und")]
    names += [name for key, name in _SIDE_DATA_NAMES.items() if key in frame.side_data]
    components = frame.format.components
    properties = {
        "chapters": bool(reader.container.chapters()),
        "interlacing": frame.interlaced_frame,
        "alpha channel": any(component.is_alpha for component in components),
        f"{components[0].bits}-bit depth": components[0].bits > 8,
    }
    return names + [name for name, is_present in properties.items() if is_present]


def list_lost_metadata(source: VideoReader, first: av.VideoFrame, output: Path) -> list[str]:
    """Name what `source`, whose first frame is `first`, has and the video file `output` lacks."""
    with closing(VideoReader(output)) as reader:
        frames = (frame for _, frame in reader.read_frames())
        kept = _list_features(reader, frame) if (frame := next(frames, None)) else []
    return [name for name in dict.fromkeys(_list_features(source, first)) if name not in kept]
