"""Starts enhance_node and a detector. Also takes the arguments of enhance.launch.py."""

import sys
from pathlib import Path

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, OpaqueFunction
from launch.events.process import ProcessExited
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription
from uw_enhance.paths import get_bundled_path

_ARGUMENTS = [
    DeclareLaunchArgument("detector", description="A YOLO FILE.onnx, or MODULE:FUNCTION"),
    DeclareLaunchArgument(
        "frames",
        default_value="raw",
        choices=["raw", "enhanced"],
        description="The kind of frames that the detector was trained on",
    ),
    DeclareLaunchArgument(
        "min_confidence", default_value="0.25", description="Lowest confidence to publish"
    ),
    DeclareLaunchArgument(
        "min_transmission", default_value="0.3", description="A box below this is flagged as hazy"
    ),
]


def _create_node(context: LaunchContext) -> list[Node]:
    values = context.launch_configurations
    parameters = {name: values[name] for name in ("detector", "frames")}
    parameters |= {name: float(values[name]) for name in ("min_confidence", "min_transmission")}
    node = Node(
        executable=sys.executable,
        arguments=[str(Path(__file__).with_name("detection_node.py"))],
        exec_name="detection_node",
        namespace=values["namespace"],
        parameters=[parameters],
        remappings=[("image_raw", values["image_topic"])] if values["image_topic"] else [],
        output="screen",
        on_exit=_raise_on_start_failure,
    )
    return [node]


def _raise_on_start_failure(event: ProcessExited, context: LaunchContext) -> None:
    if event.returncode == 1 and not context.is_shutdown:
        raise RuntimeError("detection_node failed")


def generate_launch_description() -> LaunchDescription:
    """Include enhance.launch.py, and start the detector on the same camera."""
    enhancer = IncludeLaunchDescription(str(get_bundled_path("launch/enhance.launch.py")))
    return LaunchDescription([*_ARGUMENTS, enhancer, OpaqueFunction(function=_create_node)])
