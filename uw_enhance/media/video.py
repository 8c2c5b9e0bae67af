"""Conversion between decoded video frames and RGB arrays."""

import re

import av
import numpy as np
from av.video.reformatter import ColorRange

from uw_enhance.frame import ImageArray, check_frame_size
from uw_enhance.media.yuv import BT601, BT709, BT2020, YuvConverter

_BT709_SPACE, _BT601_SPACE = 1, 6  # FFmpeg's AVColorSpace values
_LUMA_WEIGHTS = {_BT709_SPACE: BT709, 5: BT601, _BT601_SPACE: BT601, 9: BT2020}


def get_bit_count(frame: av.VideoFrame) -> int:
    """Return the bit depth at which `frame` is processed: 8, or 10 if it has more than 8."""
    return 10 if frame.format.components[0].bits > 8 else 8


def is_rgb(frame: av.VideoFrame) -> bool:
    return frame.format.is_rgb or frame.format.has_palette


def get_subsampling(frame: av.VideoFrame) -> str:
    """Return the chroma subsampling to encode `frame` with: "420", "422" or "444".

    It is 4:2:0, which every player decodes, unless `frame` is YUV with more chroma than that.
    """
    pixel_format = frame.format
    if is_rgb(frame) or len(pixel_format.components) < 3:
        return "420"
    chroma_size = pixel_format.chroma_width(4), pixel_format.chroma_height(4)
    return {(4, 4): "444", (2, 4): "422"}.get(chroma_size, "420")


def name_planar_format(subsampling: str, bit_count: int) -> str:
    """Return FFmpeg's name for planar YUV with 8 or 10 bits."""
    return f"yuv{subsampling}p{'10le' if bit_count > 8 else ''}"


def get_color_range(frame: av.VideoFrame) -> ColorRange:
    """Return the range of the YUV values of `frame`, or of those to encode an RGB frame with."""
    is_full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
    return ColorRange.JPEG if is_full_range and not is_rgb(frame) else ColorRange.MPEG


def get_color_space(frame: av.VideoFrame) -> int:
    """Return the AVColorSpace of `frame`. If it has none, go by its height, as players do."""
    if is_rgb(frame):
        return _BT709_SPACE
    default = _BT709_SPACE if frame.height >= 720 else _BT601_SPACE
    return frame.colorspace if frame.colorspace in _LUMA_WEIGHTS else default


def create_converter(frame: av.VideoFrame, bit_count: int) -> YuvConverter:
    """Return the converter for the color space and range of `frame`, at `bit_count` bits."""
    is_full_range = get_color_range(frame) == ColorRange.JPEG
    return YuvConverter(_LUMA_WEIGHTS[get_color_space(frame)], is_full_range, bit_count)


def _get_planes(frame: av.VideoFrame) -> list[ImageArray]:
    """Return writable views of the planes of a planar `frame`, without padding."""
    dtype = np.uint16 if get_bit_count(frame) > 8 else np.uint8
    return [
        np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def _has_subsampled_fields(frame: av.VideoFrame) -> bool:
    """Return whether alternate chroma rows of `frame` belong to different fields."""
    return frame.interlaced_frame and get_subsampling(frame) == "420" and frame.height % 4 == 0


def convert_to_rgb(frame: av.VideoFrame) -> ImageArray:
    """Return `frame` as H×W×3 RGB in its stored orientation: uint8, or uint16 above 8 bits."""
    check_frame_size(frame.width, frame.height)
    bit_count = get_bit_count(frame)
    if is_rgb(frame):
        return frame.to_ndarray(format="rgb48le" if bit_count > 8 else "rgb24")
    converter = create_converter(frame, bit_count)
    if not re.fullmatch(r"yuvj?4(20|22|44)p(10le)?", frame.format.name):
        name = name_planar_format(get_subsampling(frame), bit_count)
        frame = frame.reformat(format=name, dst_color_range=get_color_range(frame))
    planes = _get_planes(frame)
    if not _has_subsampled_fields(frame):
        return converter.convert_to_rgb(planes)
    fields = [converter.convert_to_rgb([plane[row::2] for plane in planes]) for row in (0, 1)]
    return np.stack(fields, axis=1).reshape(frame.height, frame.width, 3)


def fill_frame(frame: av.VideoFrame, rgb: ImageArray, converter: YuvConverter) -> None:
    """Overwrite the pixels of the planar YUV `frame` with H×W×3 `rgb`."""
    field_count = 2 if _has_subsampled_fields(frame) else 1
    for row in range(field_count):
        planes = [plane[row::field_count] for plane in _get_planes(frame)]
        converter.fill_planes(rgb[row::field_count], planes)


def rotate_upright(pixels: ImageArray, frame: av.VideoFrame) -> ImageArray:
    """Return a view of H×W×C `pixels`, rotated by the display rotation of `frame`."""
    return np.rot90(pixels, round(frame.rotation / 90))
