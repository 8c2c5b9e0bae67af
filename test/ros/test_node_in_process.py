"""The real node in the test's process, where its model can be made to fail or to block."""

import threading

import numpy as np
import pytest

pytest.importorskip("rclpy")
from rclpy.qos import qos_profile_sensor_data

from uw_enhance import Enhancer
from uw_enhance.frame import PixelFormat
from uw_enhance.media.encodings import decode_message
from uw_enhance.models.metadata import read_metadata
from uw_enhance.options import StreamOptions
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.ros.backlog import BacklogPolicy
from uw_enhance.ros.diagnostics import CameraDiagnostics
from uw_enhance.ros.subscription import AdaptiveSubscription


def raise_out_of_memory(thumbnail):
    raise RuntimeError("CUDA out of memory")


def predict_nan(thumbnail):
    return {"transmission": np.full((4, 4, 3), np.nan, "f")}


def get_inference_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("uw_estimate")}


@pytest.mark.parametrize("predict", [raise_out_of_memory, predict_nan])
def test_frames_are_published_unenhanced_until_model_reloads(empty_harness, scene, predict):
    harness = empty_harness
    node = harness.start_in_process(device="cpu")
    camera, frames = harness.create_publisher(), harness.subscribe("enhanced/frame")
    node.cameras[0].pipeline.stream.enhancer.backend.predict = predict
    message = harness.build_image(scene)
    (frame,) = harness.publish_and_wait(camera, message, frames)
    assert (frame.enhanced, frame.image, frame.transmission.model) == (False, message, "")
    status, values = harness.wait_for_status(lambda status: "unenhanced" in status.message)
    assert status.level == status.ERROR
    assert int(values["inference_failures"]) >= 1
    harness.wait_until(
        lambda: harness.publish_once(camera, harness.build_image(scene), frames).enhanced
    )


def test_frames_diagnostics_and_qos_matching_continue_during_model_change(
    empty_harness, scene, tmp_path, monkeypatch
):
    harness, path = empty_harness, tmp_path / "harbour.safetensors"
    path.write_bytes(read_metadata("mtur").path.read_bytes())
    load_started, load_released = threading.Event(), threading.Event()

    def load_when_released(*arguments, **options):
        load_started.set()
        load_released.wait()
        return Enhancer(*arguments, **options)

    def publish_frame():
        message = harness.build_image(scene)
        headers.append(message.header)
        return harness.publish_once(camera, message, frames)

    harness.start_in_process(device="cpu")
    harness.callback(load_released.set)
    monkeypatch.setattr("uw_enhance.ros.node.Enhancer", load_when_released)
    camera, frames, headers = harness.create_publisher(), harness.subscribe("enhanced/frame"), []
    harness.complete_discovery(camera, scene, frames)
    future = harness.request_parameter("model", str(path))
    harness.wait_until(load_started.is_set)
    assert [publish_frame().transmission.model for _ in range(12)] == ["lite"] * 12
    harness.node.destroy_publisher(camera)
    camera = harness.create_publisher(qos=qos_profile_sensor_data)
    harness.wait_for_status(lambda status: "best effort" in status.values[-1].value)
    assert not future.done()
    load_released.set()
    while not future.done():
        publish_frame()
    assert future.result().results[0].successful
    assert publish_frame().transmission.model == "harbour"
    assert [frame.header for frame in frames] == headers
    models = [frame.transmission.model for frame in frames]
    assert models == ["lite"] * models.count("lite") + ["harbour"] * models.count("harbour")
    assert all(frame.enhanced for frame in frames)
    # Only the first frame of a stream waits for its own inference.
    pixels = decode_message(frames[models.index("harbour")].image).convert(PixelFormat())
    assert compute_psnr(pixels, Enhancer(path, "cpu")(scene).image) > 30


def test_replaced_and_cleaned_up_streams_are_closed(empty_harness, scene):
    harness, initial_threads = empty_harness, get_inference_threads()
    node = harness.start_in_process(model="mtur", device="cpu")
    camera, images = harness.create_publisher(), harness.subscribe("enhanced/image")
    streams = []  # these references keep garbage collection from ending the threads
    for close_stream in (
        lambda: harness.set_parameter("model", "mtur").successful,
        lambda: harness.change_state("deactivate") and harness.change_state("cleanup"),
    ):
        streams.append(node.cameras[0].pipeline.stream)
        harness.complete_discovery(camera, scene, images)
        assert len(get_inference_threads() - initial_threads) == 1
        assert close_stream()
        assert not get_inference_threads() - initial_threads


def test_every_stream_option_is_a_live_parameter(empty_harness, scene):
    harness = empty_harness
    stream = harness.start_in_process(device="cpu").cameras[0].pipeline.stream
    camera, images = harness.create_publisher(), harness.subscribe("enhanced/image")
    for name, spec in StreamOptions.get_specs().items():
        candidates = spec.limits or spec.choices or (False, True)
        value = next(candidate for candidate in candidates if candidate != spec.default)
        assert harness.set_parameter(name, value).successful
        harness.publish_and_wait(camera, harness.build_image(scene), images)
        assert getattr(stream, name) == value


def test_gpu_fallback_is_logged_once_and_reported(empty_harness, failing_gpu, scene, capfd, caplog):
    harness = empty_harness
    harness.start_in_process(device="auto")
    camera, frames = harness.create_publisher(), harness.subscribe("enhanced/frame")
    assert harness.set_parameter("model", "lite").successful  # repeats the self-test
    assert harness.publish_and_wait(camera, harness.build_image(scene), frames)[0].enhanced
    status, values = harness.wait_for_status()
    assert (status.level, values["device"]) == (status.WARN, "cpu")
    assert failing_gpu in status.message
    assert failing_gpu in values["device_fallback_reason"]
    (line,) = [line for line in capfd.readouterr().err.splitlines() if failing_gpu in line]
    assert "[WARN]" in line
    assert "enhance_node]" in line
    assert failing_gpu not in caplog.text
    result = harness.set_parameter("device", "cuda")
    assert not result.successful
    assert failing_gpu in result.reason
    assert harness.set_parameter("device", "cpu").successful
    harness.wait_for_status(lambda status: failing_gpu not in status.message)
    assert harness.wait_for_status()[1]["device_fallback_reason"] == ""


def test_transport_loss_warning_names_the_profile(empty_harness, lite):
    candidates = [(f"{empty_harness.namespace}/image_raw", "sensor_msgs/msg/Image")]
    images = AdaptiveSubscription(empty_harness.node, candidates, lambda batch: None)
    diagnostics = CameraDiagnostics()
    for sequence in (1, 2, 8):
        diagnostics.record_received({"publication_sequence_number": sequence})
    diagnostics.record_lost(3)
    status = diagnostics.build_status(images, lite)
    values = {pair.key: pair.value for pair in status.values}
    assert (values["frames_lost_in_transport"], values["frames_dropped"]) == ("3", "2")
    assert status.level == status.WARN
    assert "fastdds.xml" in status.message


def test_backlog_is_processed_only_while_the_node_has_spare_time():
    policy, millisecond = BacklogPolicy(), 10**6

    def should_drop(received_ms, start_ms):
        policy.record_batch_start(received_ms * millisecond)
        policy.record_batch_end((start_ms + 50) * millisecond)
        return policy.should_drop(received_ms * millisecond, start_ms * millisecond)

    assert not should_drop(1000, 1100)
    assert should_drop(2000, 2300)  # it has waited too long
    overloaded = [should_drop(start_ms - 10, start_ms) for start_ms in range(5000, 7000, 50)]
    assert overloaded == [False] * 20 + [True] * 20
    assert not should_drop(8000, 8010)
