"""Serialization of the message types that this package reads and writes in bags."""

import functools
from dataclasses import replace
from typing import Any

import zstandard
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from uw_enhance.errors import InputError
from uw_enhance.media.bags.records import Message, Topic
from uw_enhance.media.topics import FFMPEG_PACKET_TYPE, FOXGLOVE_VIDEO_TYPE
from uw_enhance.paths import get_bundled_path

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # not a valid CDR encapsulation header
# The fields of the video types, which are not part of a ROS distribution's core.
_VIDEO_FIELDS = {
    FOXGLOVE_VIDEO_TYPE: "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, "
    "string format",
    FFMPEG_PACKET_TYPE: "std_msgs/Header header, int32 width, int32 height, string encoding, "
    "uint64 pts, uint8 flags, bool is_bigendian, uint8[] data",
}


def is_zstd(message: Message) -> bool:
    """Return whether `message` was recorded with rosbag2's per-message zstd compression."""
    return message.topic.serialization == "cdr" and message.data[:4] == _ZSTD_MAGIC


class Codec:
    """Converts between message objects and bytes, for `serialization` "cdr" or "ros1".

    The types are identical in every ROS 2 release, so a bag need not contain their definitions.
    """

    def __init__(self, serialization: str) -> None:
        self._is_ros1 = serialization == "ros1"
        self.store = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.ROS2_JAZZY)
        types: dict[str, Any] = {}
        for path in get_bundled_path("uw_enhance_msgs/msg").glob("*.msg"):
            types |= get_types_from_msg(path.read_text("utf-8"), f"uw_enhance_msgs/msg/{path.stem}")
        for type_name, fields in _VIDEO_FIELDS.items():
            types |= get_types_from_msg(fields.replace(", ", "\n"), type_name)
        self.store.register(types)

    def build_message(self, type_name: str, **fields: Any) -> Any:
        """Return a message object of `type_name`, such as `std_msgs/msg/Header`, with `fields`."""
        if self._is_ros1 and type_name == "std_msgs/msg/Header":
            fields.setdefault("seq", 0)
        return self.store.types[type_name](**fields)

    def serialize_message(self, content: object, topic: Topic, template: Message) -> Message:
        """Serialize `content` for `topic`, with the timestamps and compression of `template`."""
        serialize = self.store.serialize_ros1 if self._is_ros1 else self.store.serialize_cdr
        data: Any = serialize(content, topic.type_name)  # a memoryview, to avoid a copy
        payload = zstandard.compress(data, 1) if is_zstd(template) else data
        return template._replace(topic=topic, data=payload)

    def create_topic(self, name: str, type_name: str, template: Topic) -> Topic:
        """Create topic `name` of `type_name`, with the QoS and serialization of `template`.

        It has a type definition if `template` has one, or if the type is in `uw_enhance_msgs`.
        """
        if type_name == template.type_name:
            return replace(template, name=name)
        qos, serialization = template.qos, template.serialization
        if not template.definition and not type_name.startswith("uw_enhance_msgs/"):
            return Topic(name, type_name, qos=qos, serialization=serialization)
        text, md5 = self.store.generate_msgdef(type_name, ros_version=1 if self._is_ros1 else 2)
        digest = md5 if self._is_ros1 else self.store.hash_rihs01(type_name)
        return Topic(name, type_name, text.encode(), "ros2msg", digest, qos, serialization)


get_codec = functools.cache(Codec)  # building a type store is slow


def deserialize_message(message: Message) -> Any:
    """Deserialize `message`. Raises `InputError` if it is corrupt."""
    store = get_codec(serialization := message.topic.serialization).store
    deserialize = store.deserialize_ros1 if serialization == "ros1" else store.deserialize_cdr
    try:
        data = message.data
        if is_zstd(message):
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        return deserialize(data, message.topic.type_name)
    except (SerdeError, zstandard.ZstdError) as error:
        raise InputError(f"the message is corrupt ({error})") from error
