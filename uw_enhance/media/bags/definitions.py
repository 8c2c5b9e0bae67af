"""The definitions of standard message types, which bags from before ROS 2 Iron do not store."""

import functools
from dataclasses import replace
from typing import Any

from rosbags.typesys import Stores, get_typestore

from uw_enhance.media.bags.records import Topic

# The ROS release that wrote each metadata version. Humble wrote 5, and is the default.
_STORES_BY_VERSION = {
    **dict.fromkeys(range(5), Stores.ROS2_FOXY),
    8: Stores.ROS2_IRON,
    9: Stores.ROS2_JAZZY,
}
_get_typestore = functools.cache(get_typestore)


def add_standard_definition(topic: Topic, metadata: dict[str, Any]) -> Topic:
    """Return `topic` with its type's definition in the ROS release that wrote the bag's `metadata`.

    It is unchanged if it has a definition, or if its type is not a standard one.
    """
    if topic.definition or topic.serialization != "cdr":
        return topic
    store = _get_typestore(_STORES_BY_VERSION.get(metadata.get("version", 5), Stores.ROS2_HUMBLE))
    if topic.type_name not in store.fielddefs:
        return topic
    text, _ = store.generate_msgdef(topic.type_name, ros_version=2)
    return replace(topic, definition=text.encode(), definition_encoding="ros2msg")
