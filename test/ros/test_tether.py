"""The real node with a viewer behind a slow link, in network namespaces of the test's own."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy")
import rclpy
from node_harness import NodeHarness

from tools import ros_graph


def run_scenario(directory):
    """Run in a new process, because the namespace must be entered before rclpy starts."""
    rgb = np.random.default_rng(0).integers(0, 255, (480, 640, 3), np.uint8)
    with ros_graph.create_tether() as topside:
        rclpy.init()
        with NodeHarness(directory / "log") as harness:
            harness.start_process(device="cpu")
            camera, images = harness.create_publisher(), harness.subscribe("enhanced/image")
            command = sys.executable, "-m", "benchmarks.roles", "viewer", harness.namespace
            command += str(directory / "viewer.json"), "reliable", "enhanced/image"
            with ros_graph.run_process([*topside, *command]) as viewer:
                harness.wait_until(lambda: harness.node.count_subscribers("enhanced/image") == 2)
                harness.wait_until(lambda: "viewer" in harness.node.get_node_names())
                harness.complete_discovery(camera, rgb[:48, :64], images)
                for _ in range(2):  # the node finds its sockets, and learns the viewer's name
                    harness.wait_for_status()
                # The LOCALHOST discovery range still holds: the node has joined no multicast group.
                assert "0100FFEF" not in Path("/proc/thread-self/net/igmp").read_text()
                # A frame takes 74 s on this link, so a node that waited for it would time out.
                ros_graph.limit_tether_rate(0.1)
                harness.node.create_timer(0.2, lambda: camera.publish(harness.build_image(rgb)))
                harness.wait_until(lambda: len(images) >= 15, 30)
                status, _ = harness.wait_for_status(lambda status: "slow link" in status.message)
                assert f"{harness.namespace}/enhanced/image to " in status.message
                assert f"{harness.namespace}/viewer" in status.message
                assert status.level == status.WARN
                viewer.send_signal(signal.SIGKILL)
        rclpy.shutdown()


@pytest.mark.slow
def test_slow_viewer_is_reported_and_does_not_stall_the_vehicle(tmp_path, monkeypatch):
    probe = "ip link add v0 type veth && tc qdisc add dev v0 root tbf rate 1mbit burst 9k limit 9k"
    if not shutil.which("unshare") or subprocess.call(["unshare", "-nm", "sh", "-c", probe]):
        pytest.skip("needs root and iproute2, to create and shape a network link")
    root = Path(__file__).parents[2]
    monkeypatch.setenv("PYTHONPATH", f"{root}:{root / 'test'}", prepend=":")
    subprocess.run([sys.executable, __file__, tmp_path], check=True)


if __name__ == "__main__":
    run_scenario(Path(sys.argv[1]))
