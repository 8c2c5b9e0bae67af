"""Access to rclpy and its message classes. This module can be imported without ROS."""

import functools
import importlib.util
from typing import TYPE_CHECKING, Any

from uw_enhance.errors import InputError
from uw_enhance.ros.dds import configure_environment

if TYPE_CHECKING:  # `tune_process` must run before NumPy is imported
    from uw_enhance.frame import ImageArray


def initialize_ros() -> None:
    """Initialize rclpy with the DDS profile, and without its signal handlers.

    Those would shut down the context while a frame is in progress.

    Raises:
        InputError: ROS is not sourced, its arguments are invalid, or it cannot write its log.
    """
    if importlib.util.find_spec("rclpy") is None:
        raise InputError("ROS 2 is not sourced: source its setup.bash, or '. tools/env.sh'")
    import rclpy

    if "fastrtps" in rclpy.get_rmw_implementation_identifier():
        configure_environment()
    try:
        rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    except RuntimeError as error:
        if "failed to initialize logging" in str(error):
            raise InputError(f"set ROS_LOG_DIR to a writable directory: {error}") from error
        raise InputError(f"invalid arguments or parameter file: {error}") from error


@functools.cache
def get_message_class(type_name: str) -> Any:
    """Return the class for `type_name`, such as `sensor_msgs/msg/Image`, or raise `InputError`."""
    package, _, name = type_name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{package} is not built or not sourced. colcon does not search inside a package: "
            "in the workspace, run 'ln -s uw_enhance/uw_enhance_msgs src/', build, and source "
            "install/setup.bash. In a clone, run 'make setup' and '. tools/env.sh'"
        ) from error


@functools.cache
def is_type_available(type_name: str) -> bool:
    """Return whether the package of `type_name` is installed, and has that type."""
    try:
        get_message_class(type_name)
    except InputError:
        return False
    return True


def build_message(type_name: str, data: "ImageArray | None" = None, **fields: object) -> Any:
    """Return a message of `type_name` with `fields`. It shares the flat uint8 array `data`."""
    message = get_message_class(type_name)(**fields)
    if data is not None:
        # The property's setter would copy it. The serializer accepts any contiguous buffer.
        message._data = data.data
    return message
