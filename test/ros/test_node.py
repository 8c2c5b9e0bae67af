"""The real node, in a separate process, over DDS."""

import contextlib
import signal
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from cameras import BAYER_ENCODINGS, MONO_ENCODINGS, RGB_ENCODINGS, YUV_ENCODINGS
from recordings import get_frame_stamp_ns, read_topic, write_bag

pytest.importorskip("rclpy")
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo

from tools import ros_graph
from uw_enhance.cli.main import main
from uw_enhance.frame import PixelFormat
from uw_enhance.media.encodings import decode_message
from uw_enhance.media.topics import CAMERA_INFO_TYPE, COMPRESSED_IMAGE_TYPE, IMAGE_TYPE
from uw_enhance.options import NodeOptions
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.ros.messages import build_message


def decode_rgb(message):
    return decode_message(message).convert(PixelFormat())


def decode_map(message):
    image = message.map
    assert (image.encoding, image.step) == ("32FC3", 12 * image.width)
    return np.frombuffer(image.data, "f").reshape(image.height, image.width, 3)


def test_outputs_match_python_api_and_keep_input_header(harness, lite, scene):
    names = (
        "image",
        "frame",
        "transmission",
        "background_light",
        "transmission_preview",
        "image/compressed",
    )
    received_lists = [harness.subscribe(f"enhanced/{name}") for name in names]
    message, expected = harness.build_image(scene), lite(scene)
    image, frame, transmission, light, preview, jpeg = harness.publish_and_wait(
        harness.create_publisher(), message, *received_lists
    )
    assert image.encoding == "rgb8"
    assert np.array_equal(decode_rgb(image), expected.image)
    assert np.array_equal(decode_map(transmission), expected.transmission)
    assert np.array_equal(decode_map(light), expected.background_light)
    assert np.allclose(light.mean, expected.background_light.mean((0, 1)), atol=1e-4)
    for map_message in (transmission, light):
        assert (map_message.estimated_from, map_message.map.header) == (
            message.header.stamp,
            message.header,
        )
        assert (map_message.source_width, map_message.source_height) == (320, 240)
        assert (map_message.model, map_message.weights_hash) == ("lite", lite.weights.hash)
    assert (frame.enhanced, frame.image, frame.transmission, frame.background_light) == (
        True,
        image,
        transmission,
        light,
    )
    assert decode_rgb(preview).shape == (240, 320, 3)
    assert jpeg.format == "rgb8; jpeg compressed bgr8"
    assert compute_psnr(decode_rgb(jpeg), expected.image) > 26


def test_encoding_and_size_change_between_frames(harness, lite, scene):
    camera, received = harness.create_publisher(), harness.subscribe("enhanced/image")
    for index, encoding in enumerate(
        RGB_ENCODINGS + MONO_ENCODINGS + BAYER_ENCODINGS + YUV_ENCODINGS
    ):
        rgb = cv2.GaussianBlur(scene[2 * index :, 4 * index :], (0, 0), 2)
        (image,) = harness.publish_and_wait(
            camera, harness.build_image(rgb, encoding, padding=6, big_endian=True), received
        )
        assert (image.encoding == "mono8") == (encoding in MONO_ENCODINGS)
        assert (
            compute_psnr(
                decode_rgb(image), lite(rgb[..., 1] if encoding in MONO_ENCODINGS else rgb).image
            )
            > 32
        )


def test_compressed_input_is_decoded(harness, lite, scene):
    camera, received = (
        harness.create_publisher("image_raw/compressed", COMPRESSED_IMAGE_TYPE),
        harness.subscribe("enhanced/image"),
    )
    data = cv2.imencode(".png", scene[..., ::-1])[1].ravel()
    message = harness.set_header(
        build_message(COMPRESSED_IMAGE_TYPE, data, format="rgb8; png compressed bgr8")
    )
    assert (
        np.abs(
            decode_rgb(harness.publish_and_wait(camera, message, received)[0]).astype(int)
            - lite(scene).image
        ).max()
        <= 1
    )
    camera.publish(build_message(COMPRESSED_IMAGE_TYPE, data[:99], format="png"))
    harness.wait_for_status(
        lambda status: status.level == status.ERROR and "'png'" in status.message
    )


def test_subscription_matches_qos_of_restarted_camera(harness, scene):
    received = harness.subscribe("enhanced/image", qos_profile_sensor_data)
    for qos, name in ((qos_profile_sensor_data, "best effort"), (10, "reliable")):
        camera = harness.create_publisher(qos=qos)
        harness.wait_for_status(lambda status: any(name in pair.value for pair in status.values))  # noqa: B023
        assert harness.publish_and_wait(camera, harness.build_image(scene), received)
        harness.node.destroy_publisher(camera)


def test_bag_command_gives_same_pixels_as_node(harness, pan, tmp_path):
    source, output = write_bag(tmp_path / "in", pan), tmp_path / "out"
    assert main(["bag", str(source), str(output), "--device", "cpu"]) == 0
    expected_images = read_topic(output, "/front/enhanced/image")
    camera, received = harness.create_publisher(), harness.subscribe("enhanced/image")
    harness.complete_discovery(camera, pan[0], received)
    for index, (rgb, expected) in enumerate(zip(pan, expected_images, strict=True)):
        message = harness.build_image(rgb, stamp_ns=get_frame_stamp_ns(index))
        assert np.array_equal(harness.publish_once(camera, message, received).data, expected.data)


def test_camera_info_has_stamp_of_each_frame(harness, scene):
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    camera, source = (
        harness.create_publisher(),
        harness.create_publisher("camera_info", CAMERA_INFO_TYPE, latched),
    )
    infos = harness.subscribe("enhanced/camera_info")
    source.publish(harness.set_header(CameraInfo(width=320)))
    for _ in range(2):
        assert harness.publish_and_wait(camera, harness.build_image(scene), infos)[0].width == 320
    message = harness.build_image(scene)
    source.publish(CameraInfo(header=message.header, width=640))
    harness.spin_for(0.5)
    assert harness.publish_and_wait(camera, message, infos)[0].width == 640


def test_camera_info_follows_remapped_image_topic_and_covers_every_frame(start_node, scene):
    with start_node("-r", "image_raw:=bow/image_color") as harness:
        camera = harness.create_publisher("bow/image_color")
        source = harness.create_publisher("bow/camera_info", CAMERA_INFO_TYPE)
        infos, images = map(harness.subscribe, ("enhanced/camera_info", "enhanced/image"))
        first_info = harness.set_header(CameraInfo(width=320))
        timer = harness.node.create_timer(0.1, lambda: source.publish(first_info))
        harness.complete_discovery(camera, scene, images)
        harness.complete_discovery(camera, scene, infos)
        timer.cancel()
        messages = [harness.build_image(scene) for _ in range(15)]
        for index, message in enumerate(messages):
            if index % 5 == 0:
                source.publish(CameraInfo(header=message.header, width=320))
            harness.publish_once(camera, message, images)
        harness.wait_until(lambda: infos and infos[-1].header.stamp == messages[-1].header.stamp)
        assert [info.header.stamp for info in infos] == [item.header.stamp for item in messages]
        # The console has each event once, although the warning is in several statuses.
        message = harness.build_image(scene, padding=6)
        message.step -= 6
        for _ in range(2):
            harness.publish_once(camera, harness.set_header(message), images)
            harness.wait_for_status(lambda status: "correct step" in status.message)
        for text in ("loading model lite", "bow/image_color: 320×240 rgb8", "correct step"):
            assert harness.read_log().count(text) == 1


def test_tiff_from_rgb_camera_keeps_its_colors(harness, scene):
    camera = harness.create_publisher("image_raw/compressed", COMPRESSED_IMAGE_TYPE)
    assert harness.set_parameter("strength", 0).successful
    data = cv2.imencode(".tiff", scene)[1].ravel()
    message = build_message(COMPRESSED_IMAGE_TYPE, data, format="rgb8; tiff compressed ")
    received = harness.subscribe("enhanced/image")
    (image,) = harness.publish_and_wait(camera, harness.set_header(message), received)
    assert np.array_equal(decode_rgb(image), scene)


def test_malformed_messages_are_counted_and_log_is_throttled(harness, scene):
    camera, received = harness.create_publisher(), harness.subscribe("enhanced/image")
    initial_count = int(harness.wait_for_status()[1]["frames_malformed"])
    line_count = harness.read_log().count("malformed message")
    for overrides in (
        {"step": 9999},
        {"width": 0},
        {"encoding": "hsv"},
        {"width": 9000, "height": 9000},
    ):
        message = harness.build_image(scene)
        for name, value in overrides.items():
            setattr(message, name, value)
        camera.publish(message)
        harness.spin_for(0.2)
    assert harness.publish_and_wait(camera, harness.build_image(scene), received)
    status, values = harness.wait_for_status(lambda status: "64 megapixels" in status.message)
    assert (status.level, int(values["frames_malformed"])) == (status.ERROR, initial_count + 4)
    assert harness.read_log().count("malformed message") <= line_count + 1
    assert "malformed message" in harness.read_log()


def test_bit_depth_is_detected_and_follows_the_camera(harness, lite, scene):
    camera, received = harness.create_publisher(), harness.subscribe("enhanced/image")

    def enhance_with_bits(bits):
        message = harness.build_image(scene, "rgb16")
        message.data = (np.frombuffer(message.data, "u2") >> 16 - bits).tobytes()
        return decode_rgb(harness.publish_and_wait(camera, message, received)[0])

    for bits in (12, 16, 10, 12):
        assert compute_psnr(enhance_with_bits(bits), lite(scene).image) > 40
    assert harness.set_parameter("bit_depth", 16).successful
    assert compute_psnr(enhance_with_bits(12), lite(scene).image) < 20
    harness.wait_for_status(lambda status: "set bit_depth" in status.message)


def test_strength_and_output_encoding_change_live(harness, lite, scene):
    camera, received = harness.create_publisher(), harness.subscribe("enhanced/frame")
    assert harness.set_parameter("strength", 0).successful
    message = harness.build_image(scene, "bgr8")
    (frame,) = harness.publish_and_wait(camera, message, received)
    assert (frame.enhanced, frame.image) == (False, message)
    assert harness.set_parameter("strength", 0.5).successful
    assert harness.set_parameter("output_encoding", "bgr8").successful
    (frame,) = harness.publish_and_wait(camera, harness.build_image(scene), received)
    assert frame.image.encoding == "bgr8"
    assert compute_psnr(decode_rgb(frame.image), lite(scene, 0.5).image) > 55


def test_guided_resolution_does_not_import_torch(harness, scene):
    assert harness.set_parameter("model", "mtur").successful
    camera, frames = harness.create_publisher(), harness.subscribe("enhanced/frame")
    assert harness.publish_and_wait(camera, harness.build_image(scene), frames)[0].enhanced
    libraries = Path(f"/proc/{harness.process.pid}/maps").read_text()
    assert "onnxruntime" in libraries
    assert "libtorch" not in libraries


def test_invalid_values_are_rejected_with_reason(harness, lite, scene, tmp_path):
    (tmp_path / "invalid.safetensors").write_text("not weights")
    for name, value, reason in [
        ("strength", 1.5, "range"),
        ("strength", 2, "0 to 1"),
        ("strength", "high", "0 to 1"),
        ("smoothing_s", float("nan"), "smoothing_s out of range"),
        ("output_encoding", "yuv", "auto, rgb8, bgr8"),
        ("model", str(tmp_path / "invalid.safetensors"), "not a uw_enhance weights file"),
        ("device", "cuda:9", "not available"),
        ("cameras", ["a"], "read-only"),
    ]:
        result = harness.set_parameter(name, value)
        assert not result.successful
        assert reason in result.reason
    (image,) = harness.publish_and_wait(
        harness.create_publisher(), harness.build_image(scene), harness.subscribe("enhanced/image")
    )
    assert compute_psnr(decode_rgb(image), lite(scene).image) > 40


def test_every_parameter_has_descriptor(harness):
    request = DescribeParameters.Request(names=list(NodeOptions.get_specs()))
    descriptors = harness.call_service(
        DescribeParameters, "describe_parameters", request
    ).descriptors
    assert len(descriptors) == len(request.names)
    assert all(item.description and item.additional_constraints for item in descriptors)


def test_preview_is_downscaled_and_rate_limited(harness, scene):
    assert harness.set_parameter("preview_width", 80).successful
    assert harness.set_parameter("preview_rate_hz", 0.1).successful
    camera, images = harness.create_publisher(), harness.subscribe("enhanced/image")
    previews = harness.subscribe("enhanced/preview/compressed")
    assert decode_rgb(
        harness.publish_and_wait(camera, harness.build_image(scene), previews)[0]
    ).shape == (60, 80, 3)
    for _ in range(10):
        harness.publish_and_wait(camera, harness.build_image(scene), images)
    assert len(previews) < 5


def test_backlog_keeps_newest_frame_and_counts_drops(harness, scene):
    camera, received = harness.create_publisher(qos=100), harness.subscribe("enhanced/image")
    harness.publish_and_wait(camera, harness.build_image(scene), received)
    initial_count = int(harness.wait_for_status()[1]["frames_dropped"])
    received.clear()
    messages = [harness.build_image(scene) for _ in range(40)]
    harness.process.send_signal(signal.SIGSTOP)
    for message in messages:
        camera.publish(message)
    harness.process.send_signal(signal.SIGCONT)
    harness.wait_until(lambda: received and received[-1].header == messages[-1].header)
    assert len(received) < 20
    _, values = harness.wait_for_status()
    assert int(values["frames_dropped"]) - initial_count == 40 - len(received)
    assert float(values["latency_p50_ms"]) > 0
    manual = (Path(__file__).parents[2] / "docs/node.md").read_text()
    assert [key for key in values if f"`{key}`" not in manual.partition("## Diagnostics")[2]] == []


def test_stalled_subscriber_does_not_stall_node(harness, scene):
    camera, received = harness.create_publisher(), harness.subscribe("enhanced/image")
    command = "benchmarks.roles", "relay", harness.namespace, "enhanced/image", "copy"
    with ros_graph.run_module(*command) as relay:
        copies = harness.subscribe("copy", type_name=IMAGE_TYPE)
        harness.complete_discovery(camera, scene, copies)
        harness.complete_discovery(camera, scene, received)
        relay.send_signal(signal.SIGSTOP)
        try:
            harness.wait_until(lambda: psutil.Process(relay.pid).status() == psutil.STATUS_STOPPED)
            large = cv2.resize(scene, (1920, 1080))
            for _ in range(40):  # twice the capacity of the shared memory segment
                message = harness.build_image(large)
                harness.publish_once(camera, message, received)
                assert [image.header for image in received] == [message.header]
                received.clear()
            assert all(image.width == 320 for image in copies)  # it has relayed no large frame
        finally:
            relay.send_signal(signal.SIGCONT)


def test_camera_timeout_is_reported(harness, lite):
    status, values = harness.wait_for_status(
        lambda status: "no frames received" in status.message and status.level == status.WARN
    )
    assert "no publisher" in status.message
    assert (values["model"], values["weights_hash"], values["rate_in_hz"]) == (
        "lite",
        lite.weights.hash,
        "0.0",
    )


def test_lifecycle_transitions_and_sigint(start_node, scene):
    with start_node(autostart="false") as harness:
        assert harness.get_state() == "unconfigured"
        for _ in range(2):
            assert harness.change_state("configure")
            assert harness.change_state("activate")
            camera = harness.create_publisher()
            assert harness.publish_and_wait(
                camera, harness.build_image(scene), harness.subscribe("enhanced/image")
            )
            assert harness.change_state("deactivate")
            harness.wait_until(lambda: not camera.get_subscription_count())  # noqa: B023
            assert harness.change_state("cleanup")
            harness.endpoints.close()
        harness.process.send_signal(signal.SIGINT)
        assert harness.process.wait(30) == 0
        assert "Traceback" not in harness.read_log()


def test_stereo_pair_shares_correction(start_node, scene):
    with start_node(cameras="[left, right]", share_correction="true") as harness:
        right = scene.copy()
        right[:, 160:] //= 2  # only the left halves of the views are equal
        outputs = []
        for name, rgb in (("left", scene), ("right", right)):
            camera, received = (
                harness.create_publisher(f"{name}/image_raw"),
                harness.subscribe(f"{name}/enhanced/image"),
            )
            outputs.append(
                decode_rgb(
                    harness.publish_and_wait(
                        camera, harness.build_image(rgb, stamp_ns=10**9), received
                    )[0]
                )
            )
        assert np.array_equal(outputs[0][:, :160], outputs[1][:, :160])
        assert compute_psnr(outputs[0], scene) < 25


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"model": "nonesuch"}, "unknown model"),
        ({"device": "cuda:9"}, "not available"),
        ({"strength": 3}, "0 to 1"),
    ],
)
def test_startup_error_is_one_line(start_node, parameters, cause):
    with start_node(**parameters) as harness:
        assert harness.process.wait(60) == 1
        (line,) = [line for line in harness.read_log().splitlines() if "[INFO]" not in line]
        assert cause in line


def test_unusable_log_directory_error_names_ros_log_dir(start_node, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("HOME", "ROS_HOME", "ROS_LOG_DIR"):
            patch.delenv(name, raising=False)
        with start_node() as harness:
            assert harness.process.wait(60) == 1
            log = harness.read_log()
    assert "set ROS_LOG_DIR" in log.splitlines()[-1]  # Jazzy's rcutils prints its own error first
    assert "Traceback" not in log


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_export_exits_cleanly(start_node, signal_number, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # No bundled graph has the settings of these weights.
    weights_path = Path(__file__).parents[1] / "stored/weights-1-mtur.safetensors"
    with start_node(model=weights_path, device="cpu") as harness:
        node_process = psutil.Process(harness.process.pid)

        def find_exports():
            with contextlib.suppress(psutil.NoSuchProcess):  # a short-lived child has exited
                children = node_process.children()
                return [child for child in children if str(weights_path) in child.cmdline()]

        harness.wait_until(find_exports)
        (export_process,) = find_exports()
        harness.process.send_signal(signal_number)
        assert harness.process.wait(60) == 0
        assert all("loading model" in line for line in harness.read_log().splitlines())
        harness.wait_until(lambda: not export_process.is_running())
        assert not list(tmp_path.rglob("*.onnx"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_imports_exits_cleanly(start_node, signal_number):
    with start_node(device="cpu") as harness:
        maps_path = Path(f"/proc/{harness.process.pid}/maps")
        harness.wait_until(lambda: "_rclpy_pybind11" in maps_path.read_text())
        harness.process.send_signal(signal_number)
        assert harness.process.wait(60) == 0
        assert "Traceback" not in harness.read_log()
