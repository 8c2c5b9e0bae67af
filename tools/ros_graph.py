"""A ROS graph that is confined to this machine, for the demo, the tests and the benchmarks."""

import atexit
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import xml.etree.ElementTree as ET
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, TYPE_CHECKING

from uw_enhance.paths import get_bundled_path
from uw_enhance.ros import dds

if TYPE_CHECKING:
    from rclpy.executors import Executor

LAUNCH_COMMAND = ("ros2", "launch", str(get_bundled_path("launch/enhance.launch.py")))


def _build_loopback_profile() -> ET.Element:
    """Return the bundled DDS profile, with its UDP transport limited to 127.0.0.1."""
    profile = dds.select_profile(dds.get_free_shared_memory())
    root = dds.load_profile(profile or get_bundled_path("config/fastdds_small.xml"))
    dds.add_udp_setting(
        root, "<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>"
    )
    return root


def _reserve_domain() -> int:
    """Reserve a domain ID until this process exits. Its ports are above Linux's ephemeral range."""
    lock = socket.socket(socket.AF_UNIX)
    atexit.register(lock.close)
    for domain in range(215, 232):
        with suppress(OSError):
            lock.bind(f"\0uw_enhance-domain-{domain}")
            return domain
    raise OSError("every ROS domain from 215 to 231 is in use")


def confine_to_loopback() -> None:
    """Limit this process and its children to loopback, shared memory and a private domain.

    Call it before `rclpy.init`.
    """
    discovery_variables = "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY"
    for name in (*dds.PROFILE_VARIABLES, *discovery_variables, "FASTDDS_BUILTIN_TRANSPORTS"):
        os.environ.pop(name, None)
    dds.set_temporary_profile(_build_loopback_profile())
    os.environ.update(
        RMW_IMPLEMENTATION="rmw_fastrtps_cpp",
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
        ROS_DOMAIN_ID=str(_reserve_domain()),
    )


def generate_namespace() -> str:
    """Return a random absolute namespace."""
    return f"/uw_{secrets.token_hex(4)}"


def run_module(
    module: str, *arguments: str, output: IO[str] | int | None = None
) -> AbstractContextManager[subprocess.Popen[str]]:
    """Run `python -m module arguments` with `run_process`."""
    return run_process([sys.executable, "-m", module, *arguments], output)


@contextmanager
def run_process(
    command: Sequence[str], output: IO[str] | int | None = None
) -> Iterator[subprocess.Popen[str]]:
    """Run `command`, with stdout and stderr redirected to `output`.

    At the end of the block the process receives SIGINT, and SIGKILL after 10 s.
    """
    stderr = subprocess.STDOUT if output else None
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=output, stderr=stderr, text=True
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def build_node_command(namespace: str, **parameters: object) -> list[str]:
    """Return the arguments of `run_module` that start the node in `namespace` with `parameters`."""
    flags = [part for name, value in parameters.items() for part in ("-p", f"{name}:={value}")]
    return ["uw_enhance.ros.main", "--ros-args", "-r", f"__ns:={namespace}", *flags]


def spin_until(executor: "Executor", condition: Callable[[], object], timeout_s: float) -> bool:
    """Spin `executor` until `condition()` is true. Return False after `timeout_s` seconds."""
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline_s:
            return False
        executor.spin_once(timeout_sec=0.02)
    return True


def limit_tether_rate(rate_mbit: float) -> None:
    """Limit the rate at which the vehicle sends on the link of `create_tether`."""
    shaping = f"tbf rate {rate_mbit}mbit burst 128k limit 20m"
    subprocess.run(f"tc qdisc replace dev tether root {shaping}".split(), check=True)


@contextmanager
def create_tether() -> Iterator[list[str]]:
    """Move this process to a new network namespace, with one link to a second one: the topside.

    Call it instead of `confine_to_loopback`, before starting threads. It needs root and iproute2.
    Yields the prefix that runs a command topside, where there is no shared memory or DDS profile.
    """
    os.unshare(os.CLONE_NEWNET)
    for name in (*dds.PROFILE_VARIABLES, "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY"):
        os.environ.pop(name, None)
    os.environ.update(
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_STATIC_PEERS="192.0.2.1;192.0.2.2"
    )
    script = "mount -t tmpfs -o ro tmpfs /dev/shm && echo && exec sleep infinity"
    command = ["unshare", "--net", "--mount", "sh", "-c", script]
    with run_process(command, subprocess.PIPE) as topside:
        assert topside.stdout
        topside.stdout.readline()
        prefix = ["nsenter", f"--target={topside.pid}", "--net", "--mount", f"--wd={os.getcwd()}"]
        link = f"ip link add tether type veth peer name tether netns {topside.pid}"
        subprocess.run(link.split(), check=True)
        for host, host_prefix in enumerate([[], prefix], 1):
            script = f"ip address add 192.0.2.{host}/24 dev tether && ip link set tether up"
            subprocess.run([*host_prefix, "sh", "-c", f"{script} && ip link set lo up"], check=True)
        yield prefix
