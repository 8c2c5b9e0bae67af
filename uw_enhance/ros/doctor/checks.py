"""Checks of the machine, the installation and the camera. The first three need no ROS."""

import logging
import os
from collections.abc import Iterator
from typing import Literal

from uw_enhance.enhancer import Enhancer
from uw_enhance.errors import InputError
from uw_enhance.media.topics import FRAME_TYPE
from uw_enhance.ros import dds
from uw_enhance.ros.messages import get_message_class, initialize_ros

type CheckResult = tuple[Literal["ok", "warning", "error"], str]


def check_device(enhancer: Enhancer) -> CheckResult:
    """Report the device that `enhancer` selected with `device="auto"`, and why if it is the CPU."""
    if enhancer.fallback_reason:
        return "warning", f"models run on the CPU instead of the GPU: {enhancer.fallback_reason}"
    if enhancer.device == "cpu":
        return "ok", "models run on the CPU: no NVIDIA driver is installed"
    return "ok", f"models run on {enhancer.device}, which passed the GPU self-test"


def check_shared_memory(free_bytes: int) -> CheckResult:
    """Check that `free_bytes` of shared memory are enough for the largest bundled profile."""
    summary = f"/dev/shm has {free_bytes >> 20} MB free"
    if free_bytes >= max(dds.PROFILE_MIN_BYTES.values()):
        return "ok", summary
    fix = "in Docker, run with --ipc=host or --shm-size=1g; else clear it with 'fastdds shm clean'"
    return "error", f"{summary}, too little for large frames: {fix}"


def check_profile() -> CheckResult:
    """Report the DDS profile that the node would use in this environment."""
    middleware = os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"
    if "fastrtps" not in middleware:
        return "warning", f"the middleware is {middleware}, to which the DDS profile does not apply"
    effective = dds.get_effective_variables()
    for variable in effective:
        if (path := os.environ.get(variable)) and not os.path.isfile(path):
            return "error", f"the DDS profile {path} does not exist: correct or unset {variable}"
    for variable in set(dds.PROFILE_VARIABLES) - set(effective):
        if os.environ.get(variable) and not os.environ.get(effective[0]):
            return "warning", f"this ROS release ignores {variable}: set {effective[0]} instead"
    if dds.find_bundled_profile():
        return "ok", "the node will use the bundled DDS profile"
    configuration = dds.find_user_configuration() or "Fast DDS's defaults"
    return "warning", f"the node will use {configuration}, not the bundled DDS profile"


def run_checks(topic: str | None, duration_s: float) -> Iterator[CheckResult]:
    """Yield the result of each check.

    Args:
        topic: The camera's raw image topic; None checks every camera that has a publisher.
        duration_s: The timeout for discovery, and then the time to receive from each camera.
    """
    logging.getLogger("uw_enhance").addHandler(logging.NullHandler())  # `check_device` reports it
    enhancer = Enhancer(device="auto")
    yield check_device(enhancer)
    yield check_shared_memory(dds.get_free_shared_memory())
    yield check_profile()
    try:
        initialize_ros()
    except InputError as error:
        yield "error", str(error)
        return
    try:
        get_message_class(FRAME_TYPE)
        yield "ok", "uw_enhance_msgs is built"
    except InputError as error:
        yield "error", str(error)

    from uw_enhance.ros.doctor.camera_probe import probe_cameras

    yield from probe_cameras(enhancer, topic, duration_s)
