"""The images of the page."""

import json
from typing import Any

import cv2
import numpy as np

from uw_enhance.frame import ImageArray
from uw_enhance.live.options import LiveOptions
from uw_enhance.live.pipeline import LiveFrame
from uw_enhance.media.visualization import (
    downscale_to_width,
    render_map,
    render_transmission,
    render_transmission_legend,
)
from uw_enhance.runtime.base import MAP_SIZE


def encode_image(pixels: ImageArray, suffix: str, *parameters: int) -> bytes:
    """Encode H×W×3 RGB or H×W mono `pixels`. `parameters` are those of `cv2.imencode`."""
    bgr = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(suffix, bgr, parameters)[1].tobytes()


def encode_preview(
    frame: LiveFrame, options: LiveOptions, split: float, arrival_ms: float, has_maps: bool
) -> bytes:
    """Return the page's message for `frame`.

    It has a 32-bit big-endian length, a JSON header of that length, the transmission and background
    light maps as square RGBA images if the header has a `map_size`, and a JPEG image. One image for
    both views halves the bandwidth, and they cannot be of different frames.

    Args:
        frame: The frame.
        options: The options, which set the JPEG image's width and quality.
        split: The fraction of the width, from the left, that shows the raw frame.
        arrival_ms: The frame's arrival time on the browser's clock.
        has_maps: Whether to include the maps. A frame on which inference failed has none.
    """
    height, width = frame.raw.shape[:2]
    header: dict[str, Any] = {"width": width, "height": height, "arrival_ms": arrival_ms}
    header["is_enhanced"], maps = frame.result is not None, []
    if has_maps and (result := frame.result):
        size = MAP_SIZE, MAP_SIZE
        maps.append(render_transmission(result.transmission, size))
        maps.append(render_map(result.background_light, size))
        header["map_size"], header["transmission"] = MAP_SIZE, float(result.transmission.mean())
        header["background_light"] = cv2.mean(result.background_light)[:3]
    column = round(split * width)
    view = np.hstack([frame.raw[:, :column], frame.enhanced[:, column:]])
    if width > options.preview_width:
        view = downscale_to_width(view, options.preview_width)
    text = json.dumps(header).encode()
    parts = [len(text).to_bytes(4), text]
    parts += [cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).tobytes() for rgb in maps]
    parts.append(encode_image(view, ".jpg", cv2.IMWRITE_JPEG_QUALITY, options.preview_quality))
    return b"".join(parts)


def encode_transmission_legend() -> bytes:
    """Return a PNG image of the transmission map's colors, from 0 at the left to 1."""
    return encode_image(render_transmission_legend(1), ".png")
