"""Image file I/O, which preserves the bit depth, alpha and metadata that photogrammetry needs."""

import io
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from uw_enhance.errors import InputError
from uw_enhance.frame import Frame, ImageArray, PixelFormat, check_frame_size
from uw_enhance.media.bit_depth import BitDepthDetector
from uw_enhance.media.encodings import decode_image as decode_image
from uw_enhance.media.encodings import translate_decoder_errors
from uw_enhance.media.file_search import list_files
from uw_enhance.media.images import bmp, jpeg, png, tiff, xmp
from uw_enhance.media.images.records import ImageFile, Segment
from uw_enhance.media.suffixes import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from uw_enhance.options import DecodingOptions

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PILLOW_MAGIC = (b"\xff\xd8", b"\x89PNG", b"BM")
# The axes to flip for each EXIF orientation. Orientations 5 to 8 are transposed first.
_FLIP_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
_BIT_DEPTH_SAMPLE_COUNT = 16  # files per directory


def find_files(directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the sorted, non-hidden files under `directory` that have one of the `suffixes`.

    The search is recursive. `suffixes` must be lowercase, and match in any case.
    """
    return [path for path in list_files(directory) if path.suffix.lower() in suffixes]


def read_image(path: Path, with_tiff_tags: bool = True, use_stated_depth: bool = True) -> ImageFile:
    """Decode the JPEG, PNG, TIFF, WebP or BMP file `path`.

    Args:
        path: The file. Its content determines the format, not its suffix.
        with_tiff_tags: Fill `exif` from the tags of a TIFF file, which requires tifftools.
        use_stated_depth: Scale to 16 bits if a TIFF header states a bit depth from 9 to 15.

    Raises:
        InputError: The file is unreadable, too large, multi-frame, or not 8-bit or 16-bit.
    """
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not magic:
        raise InputError(f"{path} is empty")
    with translate_decoder_errors(path):
        if magic in _TIFF_MAGIC:
            image = tiff.decode_tiff(path, with_tiff_tags, use_stated_depth)
        else:
            image = _decode_with_pillow(path.read_bytes())
    values = image.pixels
    if values.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} has {values.dtype} values: only 8 and 16 bits are supported")
    match values.shape[2:]:
        case (2,):
            return replace(image, pixels=values[..., 0], alpha=values[..., 1])
        case (4,):
            return replace(image, pixels=values[..., :3], alpha=values[..., 3])
        case () | (3,):
            return image
    raise InputError(f"{path} has {values.shape[2]} channels: expected 1 to 4")


class ImageSet:
    """Reads the image files `paths`, in any order and on any thread, and finds their bit depth.

    A dark image also fits a lower bit depth than its camera's. So a detected bit depth is at least
    that of a sample of the same directory's images of the same size.

    Args:
        paths: All files of the set.
        bit_depth: The number of significant low bits in 16-bit files, from 9 to 16. 0 takes it from
            a TIFF header that states it, and otherwise detects it.

    Attributes:
        warning: Why a file contradicts an explicit `bit_depth`; None if none has.
    """

    def __init__(self, paths: Iterable[Path], bit_depth: int) -> None:
        self._bit_depth, self._lock = bit_depth, Lock()
        self._unsampled_paths = defaultdict[Path, list[Path]](list)
        self._sampled_bits = defaultdict[tuple[Path, tuple[int, ...]], int](int)
        self.warning: str | None = None
        for path in paths:
            self._unsampled_paths[path.parent].append(path)

    def read_frame(self, path: Path, with_tiff_tags: bool = True) -> tuple[ImageFile, Frame]:
        """Return the result of `read_image`, and its pixels with their format."""
        image = read_image(path, with_tiff_tags, use_stated_depth=not self._bit_depth)
        if image.has_stated_depth:
            return image, Frame.from_array(image.pixels)
        detector = BitDepthDetector(self._bit_depth)
        bits = detector.detect_bits(image.pixels)
        if detector.warning:
            self.warning = f"{path}: {detector.warning}"
        if not self._bit_depth and 8 < bits < 16:
            bits = max(bits, self._sample_bits(path.parent, image.pixels.shape))
        return image, Frame(image.pixels, PixelFormat(bits=bits))

    def read_rgb(self, path: Path) -> ImageArray:
        """Return the image file `path` as upright H×W×3 uint8 RGB, without alpha."""
        image, frame = self.read_frame(path, with_tiff_tags=False)
        rgb = convert_to_rgb8(frame)
        if image.orientation in (5, 6, 7, 8):
            rgb = rgb.swapaxes(0, 1)
        return np.ascontiguousarray(np.flip(rgb, _FLIP_AXES.get(image.orientation, ())))

    def _sample_bits(self, directory: Path, shape: tuple[int, ...]) -> int:
        with self._lock:
            paths = self._unsampled_paths.pop(directory, [])
            for path in paths[:: len(paths) // _BIT_DEPTH_SAMPLE_COUNT + 1]:
                with suppress(InputError):  # reported when the file itself is read
                    image = read_image(path, with_tiff_tags=False)
                    if not image.has_stated_depth:
                        key = directory, image.pixels.shape
                        bits = BitDepthDetector().detect_bits(image.pixels)
                        self._sampled_bits[key] = max(self._sampled_bits[key], bits)
            return self._sampled_bits[directory, shape]


def read_rgb(path: Path, bit_depth: int = DecodingOptions.bit_depth) -> ImageArray:
    """Return the image file `path` as upright H×W×3 uint8 RGB. `ImageSet` defines `bit_depth`."""
    return ImageSet((), bit_depth).read_rgb(path)


def convert_to_rgb8(frame: Frame) -> ImageArray:
    """Return a copy of the color or mono `frame` as H×W×3 uint8 RGB."""
    pixels = frame.convert(PixelFormat())
    return np.dstack([pixels] * 3) if frame.is_mono else pixels


def _open_image(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data))
    except UnidentifiedImageError as error:
        if data.startswith(_PILLOW_MAGIC):
            raise InputError("the header is corrupt, or is of an unsupported variant") from error
        expected = "JPEG, PNG, TIFF, WebP or BMP"
        raise InputError(f"the file format is not supported: expected {expected}") from error


def _decode_with_pillow(data: bytes) -> ImageFile:
    """Decode any format except TIFF. An alpha channel stays in `pixels`."""
    segments: list[Segment] = []
    omissions: list[str] = []
    with _open_image(data) as image:
        check_frame_size(*image.size)
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise InputError("animations are not supported")
        if image.format == "PNG":
            values, (segments, omissions) = png.decode_pixels(image, data), png.read_chunks(data)
            if b"eXIf" in data or b"Raw profile type exif" in data:
                image.info.setdefault("exif", image.getexif().tobytes())
        else:
            is_supported = image.mode in ("L", "LA", "RGB", "RGBA", "I", "I;16", "F")
            values = np.asarray(image if is_supported else image.convert("RGB"))
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            segments, omissions = jpeg.read_segments(image)
        exif, orientation = image.info.get("exif", b"").removeprefix(jpeg.EXIF_PREFIX), 1
        with suppress(Exception):  # corrupt EXIF data does not invalidate the pixels
            orientation = int(image.getexif()[ExifTags.Base.Orientation]) if exif else 1
        icc = image.info.get("icc_profile") or b""
        if icc and image.mode == "CMYK":
            icc, omissions = b"", [*omissions, "CMYK profile"]
        return ImageFile(
            values,
            exif=exif,
            icc=icc,
            xmp=image.info.get("xmp", b""),
            orientation=orientation,
            is_lossless=image.format != "WEBP" or b"VP8L" in data,
            segments=tuple(segments),
            omissions=tuple(omissions),
        )


def _encode_webp(values: ImageArray, image: ImageFile, omissions: list[str]) -> bytes:
    file, metadata = io.BytesIO(), {"exif": image.exif, "icc_profile": image.icc, "xmp": image.xmp}
    quality = {"quality": 95, "lossless": image.is_lossless, "exact": True}
    Image.fromarray(values).save(file, "WEBP", **quality, **metadata)
    return file.getvalue()


_ENCODERS = {
    "JPEG": jpeg.encode_jpeg,
    "PNG": png.encode_png,
    "TIFF": tiff.encode_tiff,
    "WEBP": _encode_webp,
    "BMP": bmp.encode_bmp,
}


def encode_image(image: ImageFile, path: Path) -> tuple[bytes, list[str]]:
    """Encode `image` in the format of the suffix of `path`.

    Returns:
        The bytes of the file, and a name for each part of the source file that it lacks.

    Raises:
        InputError: The suffix is unknown, or its format cannot store the bit depth or alpha.
    """
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{path}: the suffix must be one of {', '.join(IMAGE_SUFFIXES)}")
    file_format = Image.registered_extensions()[path.suffix.lower()]
    if image.pixels.dtype != np.uint8 and file_format not in ("PNG", "TIFF"):
        raise InputError(f"{path} cannot store this image's 16 bits: use .png or .tif")
    if image.alpha is not None and file_format == "JPEG":
        raise InputError(f"{path} cannot store this image's alpha channel: use .png or .tif")
    segments = tuple(segment for segment in image.segments if segment.file_format == file_format)
    omissions = [*image.omissions]
    omissions += [segment.description for segment in image.segments if segment not in segments]
    if xmp.has_property(image.xmp, xmp.APPENDED_MEDIA):
        omissions.append("appended gain map, depth map or video")
    packet = xmp.remove_properties(image.xmp, xmp.APPENDED_MEDIA)
    if not any(segment.description == "extended XMP" for segment in segments):
        packet = xmp.remove_properties(packet, xmp.EXTENSION)
    if image.xmp and not packet:
        omissions.append("malformed XMP data")
    values = image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])
    image = replace(image, xmp=packet, segments=segments)
    try:
        return _ENCODERS[file_format](np.ascontiguousarray(values), image, omissions), omissions
    except (ValueError, OSError) as error:  # such as a size above the format's limit
        raise InputError(f"cannot encode {path} as {file_format}: {error}") from error
