import os
import time

import cv2
import numpy as np
import pytest
from hypothesis import settings
from skimage import data

from uw_enhance import Enhancer

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def lite():
    return Enhancer("lite", "cpu")


@pytest.fixture(scope="session")
def stereo():
    from tools.scene import generate_stereo_pair

    return generate_stereo_pair()


@pytest.fixture(scope="session")
def scene(stereo):
    """A 320×240 underwater image."""
    image = cv2.resize(stereo[0], (320, 240), interpolation=cv2.INTER_AREA)
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def pan(stereo):
    """Twelve 160×120 frames of a slow pan."""
    small = cv2.resize(stereo[0], (200, 135), interpolation=cv2.INTER_AREA)
    return [small[5:125, shift : shift + 160].copy() for shift in range(12)]


@pytest.fixture(scope="session")
def ros():
    """rclpy, initialized with discovery and transport limited to loopback."""
    rclpy = pytest.importorskip("rclpy")
    from tools import ros_graph

    ros_graph.confine_to_loopback()
    rclpy.init()
    yield rclpy
    rclpy.shutdown()


@pytest.fixture
def wait_until():
    def wait(condition, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture(scope="session")
def data_directory(stereo, tmp_path_factory):
    """Eight crops of the stereo scene, in the directory layout of the bundled recipes."""
    root = tmp_path_factory.mktemp("data")
    clean, (raw, _, disparity) = data.stereo_motorcycle()[0], stereo
    depth = np.nan_to_num(2000 / disparity, posinf=0).clip(0, 255).astype(np.uint8)
    layers = {
        "uieb/train/raw": raw,
        "uieb/train/reference": clean,
        "labelled/raw": raw,
        "labelled/reference": clean,
        "labelled/transmission": np.dstack([255 - depth] * 3),
        "labelled/background_light": raw,
        "nyu/train/rgb": clean,
        "nyu/train/depth": depth,
    }
    for name, layer in layers.items():
        (root / name).mkdir(parents=True)
        for index in range(8):
            crop = layer[index * 30 :: 4, index * 40 :: 4][:64, :80]
            cv2.imwrite(
                str(root / name / f"{index}.png"), crop[..., ::-1] if crop.ndim == 3 else crop
            )
    (root / "lsui").symlink_to("uieb")
    (root / "open").mkdir()
    for name in ("suim", "deepfish", "robosub"):
        (root / "open" / name).symlink_to("../labelled")
    return root
