"""The example consumer. Its launch file is tested wherever `ros2 launch` is installed."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("rclpy")
from detectors import pad_rows, write_onnx_detector
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from std_msgs.msg import Header

from examples import detection_node as example
from tools import ros_graph
from uw_enhance import InputError
from uw_enhance.media.encodings import decode_message
from uw_enhance.media.topics import IMAGE_TYPE
from uw_enhance.ros.messages import build_message
from uw_enhance_msgs.msg import TransmissionMap

# In the `scene` fixture: a hazy box, a clear box, and one below the default confidence.
ROWS = [[40, 10, 100, 50, 0.9, 0], [200, 195, 260, 235, 0.8, 1], [130, 100, 170, 140, 0.1, 0]]


@pytest.fixture
def parameters(lite, scene, tmp_path):
    path, names = tmp_path / "detector.onnx", {0: "far", 1: "near"}
    write_onnx_detector(path, pad_rows(ROWS, 300), input_shape=(1, 3, 240, 320), names=names)
    return {"detector": str(path), "min_transmission": float(lite(scene).transmission.mean())}


def build_map(stamp_ms, value):
    data = np.full(12, value, np.float32).view(np.uint8)
    message = TransmissionMap(map=build_message(IMAGE_TYPE, data, height=2, width=2))
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ms * 10**6, 10**9)
    return message


def check_annotated_image(harness, camera, image, expected_pixels):
    """Wait for both boxes, in the colors for haze and clear water, on `expected_pixels`."""
    received = harness.subscribe("detections/image", type_name=IMAGE_TYPE)

    def request_pixels():
        (output,) = harness.publish_and_wait(camera, harness.set_header(image), received)
        return decode_message(output).pixels

    # The first frames may precede the start of enhance_node.
    harness.wait_until(lambda: tuple(request_pixels()[50, 70]) == example.HAZY_COLOR)
    pixels = request_pixels()
    assert tuple(pixels[235, 230]) == example.CLEAR_COLOR
    assert np.abs(pixels[70:160].astype(int) - expected_pixels[70:160]).max() <= 1


@pytest.mark.parametrize("frames", [None, pytest.param("enhanced", marks=pytest.mark.slow)])
def test_example_gets_raw_frames_by_default_and_flags_haze(
    harness, parameters, frames, lite, scene
):
    parameters |= {"frames": frames} if frames else {}
    flags = [part for name, value in parameters.items() for part in ("-p", f"{name}:={value}")]
    arguments = "--ros-args", "-r", f"__ns:={harness.namespace}", *flags
    with ros_graph.run_process([sys.executable, example.__file__, *arguments]) as process:
        camera = harness.create_publisher(qos=qos_profile_sensor_data)
        expected = lite(scene).image if frames else scene
        check_annotated_image(harness, camera, harness.build_image(scene, "bgr8"), expected)
    assert process.returncode == 0


def test_example_survives_a_corrupt_frame_and_needs_no_enhancer(empty_harness, parameters, scene):
    harness, overrides = empty_harness, [Parameter("detector", value=parameters["detector"])]
    node = example.DetectionNode(namespace=harness.namespace, parameter_overrides=overrides)
    harness.callback(node.destroy_node)
    harness.executor.add_node(node)
    harness.node.create_timer(0.01, lambda: node.process_frame(0))
    camera = harness.create_publisher()
    received = harness.subscribe("detections/image", type_name=IMAGE_TYPE)
    harness.publish_and_wait(camera, harness.build_image(scene), received)
    corrupt = harness.build_image(scene)
    corrupt.height *= 2
    camera.publish(corrupt)
    harness.spin_for(0.1)
    (output,) = harness.publish_and_wait(camera, harness.build_image(scene), received)
    assert tuple(decode_message(output).pixels[50, 70]) == example.CLEAR_COLOR


@pytest.mark.parametrize(
    ("values", "cause"), [({}, "set the parameter 'detector'"), ({"frames": "lite"}, "raw, enh")]
)
def test_example_rejects_invalid_parameters(ros, values, cause):
    overrides = [Parameter(name, value=value) for name, value in values.items()]
    with pytest.raises(InputError, match=cause):
        example.DetectionNode(parameter_overrides=overrides)


def test_buffer_returns_the_nearest_map_and_waits_for_a_late_one():
    buffer = example.TransmissionBuffer()
    assert buffer.find_map(10**9, 0) is None
    for stamp_ms, value in ((1000, 0.25), (1100, 0.5)):
        buffer.add_map(build_map(stamp_ms, value))
    assert [buffer.find_map(ms * 10**6, 0).mean() for ms in (1000, 1090)] == [0.25, 0.5]
    assert buffer.find_map(2 * 10**9, 0) is None
    threading.Timer(0.05, buffer.add_map, [build_map(1200, 0.75)]).start()
    assert buffer.find_map(1200 * 10**6, 60).mean() == 0.75


@pytest.mark.parametrize(
    ("box", "expected"),
    [((0, 0, 50, 20), 0), ((0, 0, 100, 20), 0.5), ((60, 30, 60, 30), 3), ((-9, 30, 9, 900), 2)],
)
def test_box_mean_covers_at_least_one_cell(box, expected):
    assert example.compute_box_mean(np.arange(4.0).reshape(2, 2, 1), box, 100, 40) == expected


def test_detection_array_has_centers_sizes_and_ids(monkeypatch):
    if example.vision_messages is None:  # it has no wheel, so these stand in for its classes

        def create_detection(**fields):
            center = SimpleNamespace(position=SimpleNamespace())
            return SimpleNamespace(bbox=SimpleNamespace(center=center), results=[], **fields)

        classes = SimpleNamespace(
            Detection2DArray=lambda header: SimpleNamespace(header=header, detections=[]),
            Detection2D=create_detection,
            ObjectHypothesisWithPose=lambda: SimpleNamespace(hypothesis=SimpleNamespace()),
        )
        monkeypatch.setattr(example, "vision_messages", classes)
    header = Header(frame_id="bow")
    detection = {"box": [10.0, 20.0, 40.0, 70.0], "confidence": 0.5, "label": "star"}
    array = example.build_detection_array(header, {3: detection})
    (message,) = array.detections
    box, hypothesis = message.bbox, message.results[0].hypothesis
    assert (array.header, message.header, message.id) == (header, header, "3")
    assert (box.center.position.x, box.center.position.y) == (25, 45)
    assert (box.size_x, box.size_y, hypothesis.class_id, hypothesis.score) == (30, 50, "star", 0.5)


def test_launch_file_starts_both_nodes_on_one_camera(empty_harness, parameters, scene):
    pytest.importorskip("launch_ros")
    harness = empty_harness
    parameters |= {"namespace": harness.namespace, "image_topic": "bow/color"}
    arguments = [f"{name}:={value}" for name, value in parameters.items()]
    launch_file = example.__file__.replace("detection_node.py", "detection.launch.py")
    harness.start_command("ros2", "launch", launch_file, *arguments)
    harness.wait_until(lambda: harness.node.count_subscribers("bow/color") == 2)
    camera = harness.create_publisher("bow/color")
    check_annotated_image(harness, camera, harness.build_image(scene), scene)
    if example.vision_messages:
        received = [
            harness.subscribe(topic, type_name="vision_msgs/msg/Detection2DArray")
            for topic in ("detections", "detections/hazy")
        ]
        arrays = harness.publish_and_wait(camera, harness.build_image(scene), *received)
        assert [[item.id for item in array.detections] for array in arrays] == [["0", "1"], ["0"]]
