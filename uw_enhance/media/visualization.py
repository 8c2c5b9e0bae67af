"""Previews, color-mapped maps, and image grids with column headings."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from uw_enhance.frame import FloatArray, ImageArray

_HEADING_HEIGHT = 26
_HEADING_STYLE = cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0), 1, cv2.LINE_AA


def compute_scaled_size(shape: tuple[int, ...], width: int) -> tuple[int, int]:
    """Return the (width, height) of an image of `shape` (H, W, ...), reduced to at most `width`."""
    width = min(width, shape[1])
    return width, max(1, round(shape[0] * width / shape[1]))


def downscale_to_width(pixels: ImageArray, width: int) -> ImageArray:
    """Return H×W×3 or H×W `pixels`, reduced to at most `width` columns at the same aspect ratio."""
    size = compute_scaled_size(pixels.shape, width)
    if pixels.shape[1] > 2 * size[0]:  # area averaging is fast only for integer factors
        pixels = cv2.resize(pixels, (2 * size[0], 2 * size[1]))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def render_map(values: FloatArray, size: tuple[int, int]) -> ImageArray:
    """Return h×w×3 or h×w `values` in [0, 1] as a uint8 image of `size` (width, height)."""
    return cv2.resize(cv2.convertScaleAbs(values, alpha=255), size)


def render_transmission(transmission: FloatArray, size: tuple[int, int]) -> ImageArray:
    """Return the channel mean of h×w×3 `transmission` as uint8 RGB of `size` (width, height).

    The color scale is fixed: dark purple is 0 (only haze), and yellow is 1 (no haze).
    """
    levels = render_map(transmission.mean(2), size)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)


def render_transmission_legend(height: int) -> ImageArray:
    """Return `height`×256×3 RGB: the colors of `render_transmission`, from 0 at the left to 1."""
    ramp = np.linspace(0, 1, 256, dtype=np.float32).reshape(1, -1, 1)
    return render_transmission(ramp, (256, height))


def build_image_grid(
    rows: Sequence[Sequence[ImageArray]], headings: Sequence[str], width: int
) -> ImageArray:
    """Return a uint8 RGB grid of images under a row of headings.

    Args:
        rows: H×W×3 uint8 RGB images. Each gets the aspect ratio of the first image in its row.
        headings: One text per column.
        width: The width of a column in pixels.
    """
    strips = [np.full((_HEADING_HEIGHT, width * len(headings), 3), 255, np.uint8)]
    for column, heading in enumerate(headings):
        cv2.putText(strips[0], heading, (column * width + 6, _HEADING_HEIGHT - 8), *_HEADING_STYLE)
    for row in rows:
        size = width, max(1, round(row[0].shape[0] * width / row[0].shape[1]))
        cells = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in row]
        strips.append(np.hstack(cells))
    return np.vstack(strips)


def write_rgb(path: Path, rgb: ImageArray) -> None:
    """Write H×W×3 `rgb` to `path`, in the format of its suffix and without metadata."""
    path.write_bytes(cv2.imencode(path.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].data)
