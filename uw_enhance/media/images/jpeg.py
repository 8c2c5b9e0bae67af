"""JPEG encoding, and the metadata segments of JPEG files."""

import io

from PIL import Image, JpegImagePlugin

from uw_enhance.frame import ImageArray
from uw_enhance.media.images.records import ImageFile, Segment

EXIF_PREFIX, _XMP_PREFIX = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_MAX_PAYLOAD_SIZE, _APP0_MARKER, _COMMENT_MARKER = 65533, 0xE0, 0xFE
# The encoder writes these segments itself, from the pixels and the fields of `ImageFile`.
_REWRITTEN_PREFIXES = (b"JFIF\0", b"Adobe", b"ICC_PROFILE\0", EXIF_PREFIX, _XMP_PREFIX)
# These segments refer to the source's encoded data, so they are invalid in another file.
_OMISSIONS = {
    b"MPF\0": "appended preview, gain map or depth map",
    b"urn:iso:std:iso:ts:21496": "gain map",
    b"JP": "C2PA signature",
}
_DESCRIPTIONS = {b"http://ns.adobe.com/xmp/extension/": "extended XMP", b"Photoshop": "IPTC data"}


def _pack_segment(marker: int, payload: bytes) -> bytes:
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def _match_prefix(payload: bytes, names: dict[bytes, str]) -> str | None:
    return next((name for prefix, name in names.items() if payload.startswith(prefix)), None)


def read_segments(image: JpegImagePlugin.JpegImageFile) -> tuple[list[Segment], list[str]]:
    """Return the segments of `image` that another JPEG can keep, and the names of the others."""
    segments, omissions = [], []
    for name, payload in image.applist:
        if omission := _match_prefix(payload, _OMISSIONS):
            omissions.append(omission)
        elif name == "COM":
            segments.append(Segment("JPEG", "comment", _pack_segment(_COMMENT_MARKER, payload)))
        elif not payload.startswith(_REWRITTEN_PREFIXES):
            description = _match_prefix(payload, _DESCRIPTIONS) or f"JPEG {name} segment"
            data = _pack_segment(_APP0_MARKER + int(name.removeprefix("APP")), payload)
            segments.append(Segment("JPEG", description, data))
    return segments, omissions


def encode_jpeg(values: ImageArray, image: ImageFile, omissions: list[str]) -> bytes:
    """Return a JPEG file of `values` with the metadata of `image`, and extend `omissions`."""
    step = _MAX_PAYLOAD_SIZE - len(EXIF_PREFIX)  # larger EXIF data continues in the next segment
    payloads = [EXIF_PREFIX + image.exif[i : i + step] for i in range(0, len(image.exif), step)]
    if len(_XMP_PREFIX + image.xmp) > _MAX_PAYLOAD_SIZE:
        omissions.append("XMP data of over 64 kB")
    elif image.xmp:
        payloads.append(_XMP_PREFIX + image.xmp)
    parts = [_pack_segment(_APP0_MARKER + 1, payload) for payload in payloads]
    parts += [segment.data for segment in image.segments]
    file = io.BytesIO()
    Image.fromarray(values).save(file, "JPEG", quality=95, subsampling=0, icc_profile=image.icc)
    data = file.getvalue()
    header_size = 4 + int.from_bytes(data[4:6])  # the start marker and the JFIF segment
    return b"".join([data[:header_size], *parts, data[header_size:]])
