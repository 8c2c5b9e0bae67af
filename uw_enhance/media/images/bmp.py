"""BMP encoding."""

import io
import struct

from PIL import Image

from uw_enhance.frame import ImageArray
from uw_enhance.media.images.records import ImageFile

_FILE_HEADER, _V4_HEADER = struct.Struct("<2sI4xI"), struct.Struct("<IiiHHII16x4I4s48x")
_BI_BITFIELDS, _RGBA_MASKS, _SRGB = 3, (0xFF0000, 0xFF00, 0xFF, 0xFF000000), b"BGRs"


def encode_bmp(values: ImageArray, image: ImageFile, omissions: list[str]) -> bytes:
    """Return a BMP file of `values`, and add the metadata of `image` to `omissions`."""
    metadata = {"EXIF data": image.exif, "ICC profile": image.icc, "XMP data": image.xmp}
    omissions.extend(name for name, content in metadata.items() if content)
    file, source = io.BytesIO(), Image.fromarray(values)
    if image.alpha is None:
        source.save(file, "BMP")
        return file.getvalue()
    # Older Pillow releases write a header that tells readers to ignore the alpha channel.
    pixels = source.convert("RGBA").tobytes("raw", "BGRA", 0, -1)  # the bottom row comes first
    layout = *source.size, 1, 32, _BI_BITFIELDS, len(pixels)  # one plane of 32 bits per pixel
    header = _V4_HEADER.pack(_V4_HEADER.size, *layout, *_RGBA_MASKS, _SRGB)
    offset = _FILE_HEADER.size + _V4_HEADER.size
    return _FILE_HEADER.pack(b"BM", offset + len(pixels), offset) + header + pixels
