"""What users stored with a release must open in every later one. Never regenerate `stored/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from uw_enhance import Enhancer
from uw_enhance.media.bags.codec import get_codec
from uw_enhance.quality.metrics import compute_psnr
from uw_training.checkpoint import Checkpoint

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("architecture", ["lite", "metaue", "mtur"])
@pytest.mark.slow
def test_weights_format_1_gives_stored_output(architecture):
    expected = np.load(STORED / "weights-1-outputs.npz")
    result = Enhancer(STORED / f"weights-1-{architecture}.safetensors", "cpu")(expected["input"])
    assert compute_psnr(result.image, expected[f"{architecture}_image"]) > 45
    assert np.abs(result.transmission - expected[f"{architecture}_transmission"]).max() < 0.01


@pytest.mark.parametrize("setting", ["robust", "context"])
def test_weights_with_the_settings_of_0_2_0_give_stored_output(setting):
    expected = np.load(STORED / "weights-1-outputs-0.2.0.npz")
    enhancer = Enhancer(STORED / f"weights-1-{setting}.safetensors", "cpu", resolution="native")
    result = enhancer(expected["input"])
    assert compute_psnr(result.image, expected[f"{setting}_image"]) > 45
    assert np.abs(result.transmission - expected[f"{setting}_transmission"]).max() < 0.02


def test_checkpoint_format_1_resumes(data_directory, tmp_path):
    from uw_training.cli import main

    checkpoint = shutil.copy(
        STORED / "checkpoint-1.safetensors", tmp_path / "checkpoint.safetensors"
    )
    assert Checkpoint.read(checkpoint).step == 2
    recipe = STORED / "checkpoint-1.yaml"
    assert main(["fit", str(recipe), "--data", str(data_directory), "--output", str(tmp_path)]) == 0
    assert Checkpoint.read(checkpoint).step == 4


def test_messages_format_1_match_current_types():
    with AnyReader([STORED / "messages-1.mcap"]) as reader:
        for connection in reader.connections:
            stored = reader.typestore.hash_rihs01(connection.msgtype)
            assert get_codec("cdr").store.hash_rihs01(connection.msgtype) == stored
        assert len(reader.connections) == 3


def test_messages_format_1_open_in_ros():
    serialization = pytest.importorskip("rclpy.serialization")
    from uw_enhance.ros.messages import get_message_class

    with (STORED / "messages-1.mcap").open("rb") as file:
        frame, transmission, light = (
            serialization.deserialize_message(message.data, get_message_class(schema.name))
            for schema, _, message in make_reader(file).iter_messages()
        )
    assert (frame.enhanced, frame.transmission, frame.background_light) == (
        True,
        transmission,
        light,
    )
    assert (light.model, light.source_width, light.map.encoding) == ("lite", 64, "32FC3")
