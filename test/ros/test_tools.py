"""The doctor command and the DDS profile."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("rclpy")
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

from uw_enhance.cli.main import main
from uw_enhance.ros import dds
from uw_enhance.ros.doctor import checks
from uw_enhance.ros.messages import get_message_class


@pytest.mark.parametrize(
    ("encoding", "topic", "exit_status", "expected_text"),
    [
        ("rgb8", "image_raw", 0, "320×240 rgb8 at"),
        ("hsv8", "image_raw", 1, "unknown encoding 'hsv8'"),
        (None, "image_raw", 1, "no frames received"),
        ("rgb8", "typo", 1, "no publisher"),
    ],
)
def test_doctor_reports_camera_state(
    empty_harness, scene, encoding, topic, exit_status, expected_text
):
    harness, message = empty_harness, empty_harness.build_image(scene)
    camera = harness.node.create_publisher(Image, "image_raw", qos_profile_sensor_data)
    if encoding:
        message.encoding = encoding
        harness.node.create_timer(0.2, lambda: camera.publish(message))
    command = [
        sys.executable,
        "-m",
        "uw_enhance.cli.main",
        "doctor",
        f"{harness.namespace}/{topic}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        harness.wait_until(lambda: process.poll() is not None)
        assert expected_text in process.stdout.read()
    assert process.returncode == exit_status


def test_doctor_reports_gpu_fallback_without_ros(failing_gpu, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)  # as if ROS were not sourced
    assert main(["doctor"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("warning  models run on the CPU")
    assert failing_gpu in lines[0]
    assert "ROS 2 is not sourced" in lines[-1]


def test_profile_depends_on_free_memory():
    selected = [dds.select_profile(megabytes << 20) for megabytes in (4000, 64, 8)]
    assert [path and path.name for path in selected] == ["fastdds.xml", "fastdds_small.xml", None]
    assert "--shm-size" in checks.check_shared_memory(64 << 20)[1]


@pytest.mark.parametrize(
    ("package", "variable", "level", "text"),
    [
        ("fastrtps", None, "ok", "will use the bundled"),
        ("fastrtps", "FASTDDS", "warning", "ignores FASTDDS_DEFAULT_PROFILES_FILE: set FASTRTPS"),
        ("fastrtps", "FASTRTPS", "warning", "will use FASTRTPS"),
        ("fastdds", "FASTDDS", "warning", "will use FASTDDS"),
    ],
)
def test_profile_check_follows_the_sourced_release(
    package, variable, level, text, tmp_path, monkeypatch
):
    (tmp_path / "share" / package).mkdir(parents=True)
    (profile := tmp_path / "user.xml").touch()
    monkeypatch.setattr(os, "environ", {"AMENT_PREFIX_PATH": str(tmp_path)})
    if variable:
        os.environ[f"{variable}_DEFAULT_PROFILES_FILE"] = str(profile)
    assert checks.check_profile()[0] == level
    assert text in checks.check_profile()[1]
    dds.configure_environment()
    is_user_profile = os.environ[dds.get_profile_variable()] == str(profile)
    assert is_user_profile == text.startswith("will use FAST")
    if is_user_profile:
        profile.unlink()
        assert checks.check_profile()[0] == "error"


def test_missing_message_package_error_names_the_fix():
    with pytest.raises(ValueError, match="ln -s uw_enhance/uw_enhance_msgs src/"):
        get_message_class("uw_enhance_msgs/msg/NotBuilt")
