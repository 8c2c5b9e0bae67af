"""Message type names, the output topics, and the rules that identify a camera topic."""

import posixpath
import re
from collections.abc import Collection

IMAGE_TYPE, COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
FOXGLOVE_VIDEO_TYPE = "foxglove_msgs/msg/CompressedVideo"
FFMPEG_PACKET_TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
OPTIONAL_TYPES = (FOXGLOVE_VIDEO_TYPE, FFMPEG_PACKET_TYPE)
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
TRANSMISSION_TYPE = "uw_enhance_msgs/msg/TransmissionMap"
BACKGROUND_LIGHT_TYPE = "uw_enhance_msgs/msg/BackgroundLight"
FRAME_TYPE = "uw_enhance_msgs/msg/EnhancedFrame"
CAMERA_INFO_TOPIC = "enhanced/camera_info"
# The image_transport plugins that can be decoded, in order of preference.
TRANSPORT_TYPES = {
    "raw": IMAGE_TYPE,
    "compressed": COMPRESSED_IMAGE_TYPE,
    "ffmpeg": FFMPEG_PACKET_TYPE,
    "foxglove": FOXGLOVE_VIDEO_TYPE,
}
VIDEO_TOPICS = {
    FOXGLOVE_VIDEO_TYPE: "enhanced/video",
    COMPRESSED_IMAGE_TYPE: "enhanced/video/compressed",
    FFMPEG_PACKET_TYPE: "enhanced/video/ffmpeg",
}
OUTPUT_TOPIC_TYPES = {
    "enhanced/image": IMAGE_TYPE,
    "enhanced/image/compressed": COMPRESSED_IMAGE_TYPE,
    CAMERA_INFO_TOPIC: CAMERA_INFO_TYPE,
    "enhanced/transmission": TRANSMISSION_TYPE,
    "enhanced/background_light": BACKGROUND_LIGHT_TYPE,
    "enhanced/frame": FRAME_TYPE,
    "enhanced/transmission_preview": IMAGE_TYPE,
    "enhanced/preview/compressed": COMPRESSED_IMAGE_TYPE,
    **{topic: type_name for type_name, topic in VIDEO_TOPICS.items()},
}

_TRANSPORT_SUFFIX = re.compile(r"(?<=.)/(compressed|compressedDepth|ffmpeg|foxglove|zstd)$")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Sensors and derived data that are published as images, and makers of sonars and thermal cameras.
_NON_CAMERA_WORD = re.compile(
    r"\w*(depth|sonar|therm|infra|label|mask|segment|semantic|dispar|acoustic|sidescan)\w*"
    r"|ir|[lms]wir|nir|seg|class(es)?|instances?|panoptic|confidence|range|tof|lidar|flow|normals?"
    r"|(heat)?map|debug|overlay|annotat\w+|detections?|fls|sss|mbes|multibeam|polar|waterfall"
    r"|ping|oculus|blueview|gemini|tritech|aris|didson|norbit|boson|lepton|optris|seek"
)
_CAMERA_WORD = re.compile(r"\w*cam(era)?s?|color|rgb")
_GENERIC_WORD = re.compile(r"image|img|raw|rect|color|rgb|data|video|stream|h|hevc|left|right")


def normalize_topic(name: str) -> str:
    """Return topic `name` with one leading slash and no trailing slash."""
    return "/" + name.strip("/")


def get_base_topic(name: str) -> str:
    """Return topic `name` without an image_transport suffix, such as `/compressed`."""
    return _TRANSPORT_SUFFIX.sub("", name)


def get_info_topic(name: str) -> str:
    """Return the `camera_info` topic that belongs to image topic `name`: its sibling."""
    return posixpath.join(posixpath.dirname(get_base_topic(name)), "camera_info")


def is_image_type(type_name: str) -> bool:
    """Return whether `type_name`, such as `sensor_msgs/msg/Image`, is an image or video message."""
    return type_name in TRANSPORT_TYPES.values()


def is_camera_topic(name: str, type_name: str) -> bool:
    """Return whether topic `name` has an image type and is not one of this package's outputs."""
    return is_image_type(type_name) and "/enhanced/" not in normalize_topic(name)


def drop_compressed_duplicates(names: Collection[str]) -> list[str]:
    """Return `names` with one topic per camera: that of its most preferred transport."""
    preferred: dict[str, str] = {}
    for name in sorted(names):  # the order of preference is also the alphabetical order
        preferred.setdefault(get_base_topic(name), name)
    return [name for name in names if name in preferred.values()]


def find_non_camera_word(name: str) -> str | None:
    """Return the word in topic `name` that suggests depth, sonar, thermal or label data, if any."""
    return next(filter(_NON_CAMERA_WORD.fullmatch, _split_words(name)), None)


def has_camera_name(name: str, has_info: bool) -> bool:
    """Return whether topic `name` follows the conventions of camera drivers.

    A generic name, such as `image`, also needs a `camera_info` sibling (`has_info`) or a word such
    as `camera` in its namespace.
    """
    basename = posixpath.basename(get_base_topic(name))
    if basename in ("image_raw", "image_color", "image_rect_color"):
        return True
    words = _split_words(basename)
    is_generic = all(_GENERIC_WORD.fullmatch(w) or _CAMERA_WORD.fullmatch(w) for w in words)
    return is_generic and (has_info or any(map(_CAMERA_WORD.fullmatch, _split_words(name))))


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
