"""The content of an image file, in any format."""

from dataclasses import dataclass
from typing import NamedTuple

from uw_enhance.frame import ImageArray


class Segment(NamedTuple):
    """Metadata that only its own file format can store: a JPEG segment or a PNG chunk."""

    file_format: str  # Pillow's name for it
    description: str
    data: bytes  # as stored, with its header


@dataclass(frozen=True)
class ImageFile:
    """The content of an image file. The pixels are as stored: `orientation` is not applied."""

    pixels: ImageArray  # H×W×3 RGB or H×W gray; uint8 or uint16
    alpha: ImageArray | None = None  # H×W, with the dtype of `pixels`; never premultiplied
    exif: bytes = b""  # a TIFF structure
    icc: bytes = b""
    xmp: bytes = b""
    orientation: int = 1  # the EXIF value, 1 to 8
    is_lossless: bool = True  # false for lossy WebP
    is_alpha_opacity: bool = True  # false for a TIFF's unspecified extra channel
    has_stated_depth: bool = False  # whether the header states that `pixels` use the full range
    segments: tuple[Segment, ...] = ()
    omissions: tuple[str, ...] = ()  # the parts of the file that no other field holds
