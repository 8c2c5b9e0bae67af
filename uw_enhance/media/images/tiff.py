"""TIFF decoding and encoding. tifftools is imported on use, as `read_rgb` does not need it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from uw_enhance.errors import InputError
from uw_enhance.frame import Frame, ImageArray, PixelFormat, check_frame_size
from uw_enhance.media.images.records import ImageFile

_ORIENTATION_TAG, _MAX_VALUE_TAG, _XMP_TAG, _ICC_TAG, _DNG_TAG = 274, 281, 700, 34675, 50706
# The tags that describe how the source file stores its pixels, and so must not be copied.
_STORAGE_TAGS = {
    *(254, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 280, 281, 284, 297, 317, 320),
    *(322, 323, 324, 325, 330, 332, 333, 334, 338, 339, 340, 341, 347, 513, 514, 529, 530),
    *(531, 532),
}


def decode_tiff(path: Path, with_tags: bool, use_stated_depth: bool) -> ImageFile:
    """Decode a single-page TIFF. An alpha channel stays in `pixels`.

    Args:
        path: The file.
        with_tags: Fill `exif` from the file's tags.
        use_stated_depth: Scale to 16 bits if the header states a bit depth from 9 to 15.
    """
    with tifffile.TiffFile(path) as tiff:
        page, has_previews = _select_page(tiff)
        check_frame_size(page.imagewidth, page.imagelength)
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise InputError(f"TIFF compression {page.compression!r} is not supported")
        values = page.asarray()
        values = np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values
        bits = _get_stated_bits(page) if use_stated_depth or page.bitspersample < 8 else 0
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            values = (page.colormap.T[values.astype(np.uint16)] >> 8).astype(np.uint8)
        elif values.dtype in (bool, np.uint8, np.uint16):
            if bits:
                target = PixelFormat(bits=8 if bits <= 8 else 16)
                values = Frame(values, PixelFormat(bits=bits)).convert(target)
            values = _convert_color_model(values, page)
        icc, xmp = (bytes(page.tags.valueof(tag, b"")) for tag in (_ICC_TAG, _XMP_TAG))
        orientation = page.tags.valueof(_ORIENTATION_TAG, 1)
    exif, omissions = io.BytesIO(), ["reduced-resolution pages"] if has_previews else []
    if icc and page.photometric == PHOTOMETRIC.SEPARATED:
        icc, omissions = b"", [*omissions, "CMYK profile"]
    if with_tags:
        import tifftools

        tifftools.write_tiff(_read_metadata_ifd(path), exif, bigtiff=False)
    return ImageFile(
        values,
        exif=exif.getvalue(),
        icc=icc,
        xmp=xmp,
        orientation=orientation,
        is_alpha_opacity=page.extrasamples != (EXTRASAMPLE.UNSPECIFIED,),
        has_stated_depth=bits > 0,
        omissions=tuple(omissions),
    )


def _select_page(tiff: tifffile.TiffFile) -> tuple[tifffile.TiffPage, bool]:
    """Return the full-resolution page, and whether the file also has previews."""
    pages = [item.aspage() for item in tiff.pages]
    pages += [item.aspage() for item in pages[0].pages or ()]
    mosaics = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
    if any(_DNG_TAG in page.tags or page.photometric in mosaics for page in pages):
        raise InputError("camera RAW files are not supported: develop them to TIFF or JPEG")
    full_pages = [page for page in pages if not page.is_reduced] or pages
    if len(full_pages) > 1:
        raise InputError("multi-page TIFF files are not supported")
    return full_pages[0], len(pages) > 1


def _get_stated_bits(page: tifffile.TiffPage) -> int:
    """Return the bit depth that the header states; 0 if it gives only the size of the dtype."""
    if page.bitspersample not in (8, 16):
        return int(page.bitspersample)
    max_value = int(np.max(page.tags.valueof(_MAX_VALUE_TAG, 0)))
    bits = max_value.bit_length()
    return bits if page.bitspersample == 16 and bits > 8 and max_value == (1 << bits) - 1 else 0


def _convert_color_model(values: ImageArray, page: tifffile.TiffPage) -> ImageArray:
    """Return uint8 or uint16 `values` as gray or RGB, followed by any straight alpha channel."""
    color_model, max_value = PHOTOMETRIC(page.photometric), np.iinfo(values.dtype).max
    if color_model == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        return values  # the JPEG decoder returns RGB
    channels = np.atleast_3d(values)
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        scale = np.float32(max_value) / channels[..., -1:].clip(min=1)
        channels[..., :-1] = np.rint(channels[..., :-1] * scale).clip(max=max_value)
    if color_model == PHOTOMETRIC.SEPARATED and channels.shape[2] >= 4:
        brightness = 1 - channels[..., 3:4] / np.float32(max_value)
        rgb = np.rint((max_value - channels[..., :3]) * brightness).astype(values.dtype)
        return np.dstack([rgb, channels[..., 4:]])
    if color_model == PHOTOMETRIC.MINISWHITE:
        channels[..., 0] = max_value - channels[..., 0]
    elif color_model not in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK):
        raise InputError(f"the color model {color_model.name} is not supported")
    return values


def _read_metadata_ifd(source: Path | io.BytesIO) -> dict[str, Any]:
    """Return the first image file directory of TIFF `source`, without storage, XMP or ICC tags."""
    import tifftools

    ifd: dict[str, Any] = tifftools.read_tiff(source)["ifds"][0]
    excluded = _STORAGE_TAGS | {_XMP_TAG, _ICC_TAG}
    return ifd | {"tags": {tag: value for tag, value in ifd["tags"].items() if tag not in excluded}}


def encode_tiff(values: ImageArray, image: ImageFile, omissions: list[str]) -> bytes:
    """Return a TIFF file of `values` with the metadata of `image`, and extend `omissions`."""
    import tifftools

    file = io.BytesIO()
    extra_sample = "unassalpha" if image.is_alpha_opacity else "unspecified"
    tifffile.imwrite(
        file,
        values,
        photometric="rgb" if image.pixels.ndim == 3 else "minisblack",
        planarconfig="contig" if values.ndim == 3 else None,
        extrasamples=None if image.alpha is None else [extra_sample],
        compression="zlib",
        compressionargs={"level": 1},
        predictor=True,
        metadata=None,
        iccprofile=image.icc or None,
        extratags=[(_XMP_TAG, "B", len(image.xmp), image.xmp, True)] if image.xmp else [],
    )
    data = file.getvalue()
    if image.exif:
        tiff, file = tifftools.read_tiff(io.BytesIO(data)), io.BytesIO()
        try:
            tiff["ifds"][0]["tags"] |= _read_metadata_ifd(io.BytesIO(image.exif))["tags"]
            tifftools.write_tiff(tiff, file)
            return file.getvalue()
        except Exception:  # tifftools propagates the errors of its parsers
            omissions.append("malformed EXIF data")
    return data
