"""`make demo`: publishes a clip to the real node over DDS, and writes an image of the results."""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tools import ros_graph
from uw_enhance.atomic_io import atomic_output, check_output
from uw_enhance.camera.output_messages import RosMessage
from uw_enhance.errors import InputError, run_command
from uw_enhance.frame import ImageArray
from uw_enhance.media import visualization
from uw_enhance.media.encodings import decode_message
from uw_enhance.media.frame_sampler import FrameSampler
from uw_enhance.media.topics import FRAME_TYPE, IMAGE_TYPE
from uw_enhance.ros.messages import build_message, get_message_class

_HEADINGS = ("raw", "enhanced", "transmission (yellow is clear)", "background light")
_SEGMENT_COUNT, _SEGMENT_LENGTH = 3, 100


def _read_frames(source: Path | None) -> Iterator[tuple[float, ImageArray]]:
    """Return times in seconds and RGB frames: all of a short video, or segments of a long one."""
    if source:
        samples = FrameSampler(source, _SEGMENT_COUNT, _SEGMENT_LENGTH)
        return ((sample.time_s, sample.rgb) for sample in samples)
    from tools.scene import generate_clip

    return ((index / 30, rgb) for index, rgb in enumerate(generate_clip(60)))


def _build_image_message(time_s: float, rgb: ImageArray) -> RosMessage:
    height, width = rgb.shape[:2]
    layout = {"height": height, "width": width, "step": 3 * width, "encoding": "rgb8"}
    message = build_message(IMAGE_TYPE, rgb.ravel(), **layout)
    stamp, message.header.frame_id = message.header.stamp, "camera"
    stamp.sec, stamp.nanosec = divmod(round(max(0, time_s) * 1e9), 10**9)
    return message


def _render_row(rgb: ImageArray, frame: RosMessage) -> list[ImageArray]:
    """Return one image per heading, for the input `rgb` and its `EnhancedFrame`."""
    transmission, light = (
        np.frombuffer(image.data, np.float32).reshape(image.height, image.width, 3)
        for image in (frame.transmission.map, frame.background_light.map)
    )
    size = rgb.shape[1], rgb.shape[0]
    haze = visualization.render_transmission(transmission, size)
    return [rgb, decode_message(frame.image).pixels, haze, visualization.render_map(light, size)]


def _run_demo(source: Path | None, output: Path) -> int:
    if output.suffix.lower() not in (".png", ".jpg"):
        raise InputError(f"{output}: the output's name must end in .png or .jpg")
    check_output(output, source, overwrite=True)
    frames = _read_frames(source)
    first_frame = list(itertools.islice(frames, 1))  # rejects invalid input before the node starts
    ros_graph.confine_to_loopback()

    import rclpy

    rclpy.init()
    namespace = ros_graph.generate_namespace()
    node, executor = rclpy.create_node("demo", namespace=namespace), rclpy.get_global_executor()
    executor.add_node(node)
    received: list[RosMessage] = []
    camera = node.create_publisher(get_message_class(IMAGE_TYPE), "image_raw", 1)
    node.create_subscription(get_message_class(FRAME_TYPE), "enhanced/frame", received.append, 1)
    last_frames, frame_count = {}, 0  # by segment index
    with ros_graph.run_module(*ros_graph.build_node_command(namespace)) as child:
        ros_graph.spin_until(executor, lambda: camera.get_subscription_count() or child.poll(), 300)
        for time_s, rgb in itertools.chain(first_frame, frames):
            received.clear()
            for _ in range(10):  # the first frame may be published before discovery completes
                camera.publish(_build_image_message(time_s, rgb))
                if ros_graph.spin_until(executor, lambda: received, 2):
                    break
            else:
                raise InputError("the node published no output: run 'uw-enhance doctor'")
            last_frames[frame_count // _SEGMENT_LENGTH] = rgb, received[-1]
            frame_count += 1
    rclpy.shutdown()
    rows = list(itertools.starmap(_render_row, last_frames.values()))
    with atomic_output(output) as path:
        visualization.write_rgb(path, visualization.build_image_grid(rows, _HEADINGS, 480))
    print(f"The node enhanced {frame_count} frames. The results are in {output}")
    return 0


def main() -> int:
    """Run the demo with the command line's `--input` and `--output`, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    return run_command("demo", lambda: _run_demo(arguments.input, arguments.output))


if __name__ == "__main__":
    sys.exit(main())
