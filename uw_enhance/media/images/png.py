"""PNG decoding and encoding. imagecodecs is imported on use, as 8-bit input does not need it."""

import io
import zlib

import numpy as np
from PIL import Image, PngImagePlugin

from uw_enhance.frame import ImageArray
from uw_enhance.media.images.records import ImageFile, Segment

_SIGNATURE_SIZE, _BIT_DEPTH_OFFSET, _HEADER_SIZE = 8, 24, 33
_XMP_PREFIX = b"XML:com.adobe.xmp\0"
# These chunks describe the source's pixel storage, or are held in the fields of `ImageFile`.
_REWRITTEN_CHUNKS = b"IHDR PLTE IDAT tRNS sBIT bKGD hIST sPLT iDOT iCCP eXIf".split()
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")


def decode_pixels(image: Image.Image, data: bytes) -> ImageArray:
    """Return the pixels, with any alpha channel, of the PNG `image` that was opened from `data`."""
    if data[_BIT_DEPTH_OFFSET] == 16:  # Pillow reduces 16-bit color to 8 bits
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(data))
    Image.open(io.BytesIO(data)).verify()  # decoding alone ignores the checksums
    alpha = "A" if image.has_transparency_data else ""
    return np.asarray(image.convert(("L" if image.mode in ("1", "L", "LA") else "RGB") + alpha))


def read_chunks(data: bytes) -> tuple[list[Segment], list[str]]:
    """Return the chunks of PNG `data` that another PNG can keep, and the names of the others."""
    segments, omissions, end = [], [], _SIGNATURE_SIZE
    while (name := data[end + 4 : end + 8]) not in (b"IEND", b""):
        start, end = end, end + 12 + int.from_bytes(data[end : end + 4])
        if name == b"caBX":
            omissions.append("C2PA signature")
        elif name not in _REWRITTEN_CHUNKS and not data.startswith(_XMP_PREFIX, start + 8):
            keyword = data[start + 8 : end].partition(b"\0")[0].decode("latin-1")
            chunk_name = f"PNG {name.decode('latin-1')} chunk"
            description = f"{keyword} text" if name in _TEXT_CHUNKS else chunk_name
            segments.append(Segment("PNG", description, data[start:end]))
    return segments, omissions


def encode_png(values: ImageArray, image: ImageFile, omissions: list[str]) -> bytes:
    """Return a PNG file of `values` with all metadata of `image`."""
    import imagecodecs

    data, chunks = imagecodecs.png_encode(values, level=3), io.BytesIO()
    for name, prefix, content in (
        (b"iCCP", b"ICC\0\0", image.icc and zlib.compress(image.icc)),
        (b"eXIf", b"", image.exif),
        (b"iTXt", _XMP_PREFIX + bytes(4), image.xmp),
    ):
        if content:
            PngImagePlugin.putchunk(chunks, name, prefix, content)
    parts = [chunks.getvalue(), *(segment.data for segment in image.segments)]
    return b"".join([data[:_HEADER_SIZE], *parts, data[_HEADER_SIZE:]])
