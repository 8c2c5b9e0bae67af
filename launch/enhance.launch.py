"""Starts enhance_node in a camera's namespace."""

import difflib
from pathlib import Path

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.events.process import ProcessExited
from launch.logging import get_logger
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription

# These need only the standard library: `ros2 launch` may use another interpreter than the node.
from uw_enhance.options import NodeOptions
from uw_enhance.paths import get_bundled_path

_PARAMETERS = {
    **{
        name: f"{spec.description} ({spec.range_text})"
        for name, spec in NodeOptions.get_specs().items()
    },
    "use_sim_time": "Use the time of /clock (true, false)",
}
_ARGUMENTS = {
    "namespace": ("", "Namespace of the camera's image_raw topic, and of the outputs"),
    "image_topic": ("", "Camera topic, if it is not image_raw in the namespace"),
    "params_file": ("enhance.yaml", "Parameter file: a path, or a name in the bundled config/"),
    **{name: ("", f"{text}. Overrides params_file") for name, text in _PARAMETERS.items()},
}


def _create_node(context: LaunchContext) -> list[Node]:
    values = context.launch_configurations
    for name in values.keys() - _ARGUMENTS.keys():  # an including file may have its own arguments
        for match in difflib.get_close_matches(name.lower(), _ARGUMENTS, 1, 0.8):
            get_logger("uw_enhance").warning(f"unknown argument '{name}': did you mean '{match}'?")
    overrides = [f"{name}={values[name]}" for name in _PARAMETERS if values[name]]
    node = Node(
        package="uw_enhance",
        executable="enhance_node",
        namespace=values["namespace"],
        parameters=[_find_parameter_file(values["params_file"])],
        arguments=[part for override in overrides for part in ("--override", override)],
        remappings=[("image_raw", values["image_topic"])] if values["image_topic"] else [],
        output="screen",
        on_exit=_raise_on_start_failure,
    )
    return [node]


def _raise_on_start_failure(event: ProcessExited, context: LaunchContext) -> None:
    """Fail the launch if the node could not start. A later crash must not stop other nodes."""
    if event.returncode == 1 and not context.is_shutdown:
        raise RuntimeError("enhance_node failed to start")


def _find_parameter_file(name: str) -> Path:
    """Resolve `name`, or raise. launch_ros would skip a missing file and run the defaults."""
    for path in (Path(name).expanduser(), get_bundled_path("config") / name):
        if path.is_file():
            return path.absolute()
    raise FileNotFoundError(f"params_file '{name}' does not exist")


def generate_launch_description() -> LaunchDescription:
    """Declare the arguments, which include every parameter of the node, and start the node."""
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in _ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=_create_node)])
