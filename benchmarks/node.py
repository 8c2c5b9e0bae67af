"""Latency and delivery of the node and of a plain relay. Each ROS node is a separate process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import (
    ENCODINGS,
    SIZES,
    create_parser,
    encode_message,
    load_frames,
    print_row,
)
from tools import ros_graph
from uw_enhance.media.topics import COMPRESSED_IMAGE_TYPE
from uw_enhance.ros import dds

_ROLES = [sys.executable, "-m", "benchmarks.roles"]
_VIDEO_CODECS, _VIDEO_BIT_RATE = {"h264": "h264", "h265": "hevc"}, 8_000_000


def _parse_arguments() -> argparse.Namespace:
    parser = create_parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", default=["relay", "lite"])
    add("--size", choices=SIZES, default="1080p")
    add("--encoding", choices=[*ENCODINGS, *_VIDEO_CODECS], default="rgb8")
    add("--rate-hz", type=float, default=30)
    add("--seconds", type=float, default=30)
    add("--qos", choices=["reliable", "best_effort"], default="reliable")
    add("--stereo", action="store_true")
    add("--resolution", default="guided")
    add("--threads", type=int, default=0)
    add("--idle", action="store_true", help="also measure ten seconds with no camera")
    add("--default-profile", action="store_true", help="no DDS profile on camera and subscriber")
    add("--busy-cores", type=int, default=0, help="number of processes that each use a full core")
    add("--tether-mbit", type=float, help="add a viewer behind a link of this rate; needs root")
    add("--viewer-qos", choices=["reliable", "best_effort"], default="reliable")
    add("--launch", action="store_true", help="start the node with ros2 launch")
    arguments = parser.parse_args()
    if arguments.encoding in (*_VIDEO_CODECS, "jpeg") and "relay" in arguments.models:
        arguments.models.remove("relay")  # it subscribes to raw images only
    return arguments


def _save_messages(path: Path, arguments: argparse.Namespace) -> None:
    """Write a loop of messages, forward and then backward through a clip, for `run_camera`."""
    codec = _VIDEO_CODECS.get(arguments.encoding)
    frames = load_frames(arguments.video, SIZES[arguments.size], 16 if codec else 6)
    frames += frames[-2:0:-1]
    if codec:
        from uw_enhance.media.video_codec import VideoEncoder

        encoder = VideoEncoder(codec, _VIDEO_BIT_RATE)
        packets = [encoder.encode_frame(rgb, index / 30).data for index, rgb in enumerate(frames)]
        type_name, fields = COMPRESSED_IMAGE_TYPE, {"format": arguments.encoding}
        buffers = [np.frombuffer(packet, np.uint8) for packet in packets]
    else:
        messages = [encode_message(rgb, arguments.encoding) for rgb in frames]
        (type_name, fields, _), buffers = messages[0], [message[2] for message in messages]
    np.savez(path, *buffers, type_name=type_name, fields=json.dumps(fields))


def _build_command(model: str, namespace: str, arguments: argparse.Namespace) -> list[str]:
    if model == "relay":
        return [*_ROLES, "relay", namespace, "image_raw", "enhanced/image", arguments.qos]
    parameters = {name: getattr(arguments, name) for name in ("device", "resolution", "threads")}
    parameters |= {"model": model, "share_correction": arguments.stereo}
    parameters["cameras"] = "[left, right]" if arguments.stereo else "['']"
    if arguments.launch:
        assignments = [f"{name}:={value}" for name, value in parameters.items()]
        return [*ros_graph.LAUNCH_COMMAND, f"namespace:={namespace}", *assignments]
    return [sys.executable, "-m", *ros_graph.build_node_command(namespace, **parameters)]


def _measure_cpu_percent(process: psutil.Process, duration_s: float) -> float:
    process.cpu_percent()
    time.sleep(duration_s)
    return float(process.cpu_percent())


def _measure_model(
    model: str, frames_path: Path, topside: list[str], arguments: argparse.Namespace
) -> None:
    """Print the row of `model`. `topside` is the command prefix of a viewer; empty for none."""
    viewer_path = frames_path.with_name("viewer.json")
    namespace, results_path = ros_graph.generate_namespace(), frames_path.with_name("results.json")
    cameras = ["left/", "right/"] if arguments.stereo else [""]
    settings = map(str, (frames_path, arguments.rate_hz, arguments.seconds, arguments.qos))
    with ExitStack() as stack:

        def start_process(*command: str, output: int | None = None) -> subprocess.Popen[str]:
            return stack.enter_context(ros_graph.run_process(command, output))

        command = _build_command(model, namespace, arguments)
        node = psutil.Process(start_process(*command, output=subprocess.DEVNULL).pid)
        outputs = [f"{name}enhanced/image" for name in cameras]
        start_process(*_ROLES, "subscriber", namespace, str(results_path), "reliable", *outputs)
        if topside:
            viewer = *_ROLES, "viewer", namespace, str(viewer_path), arguments.viewer_qos
            start_process(*topside, *viewer, *outputs, output=subprocess.DEVNULL)
        inputs = (f"{name}image_raw" for name in cameras)
        camera = start_process(
            *_ROLES, "camera", namespace, *settings, *inputs, output=subprocess.PIPE
        )
        for _ in range(arguments.busy_cores):
            start_process(sys.executable, "-c", "while True: pass", output=subprocess.DEVNULL)
        assert camera.stdout
        next(line for line in camera.stdout if line == "measuring\n")
        if arguments.launch and model != "relay":
            (node,) = node.children()
        time.sleep(arguments.seconds * 0.1)
        early_mb = node.memory_info().rss >> 20
        cpu_percent = _measure_cpu_percent(node, arguments.seconds * 0.85)
        memory = f"{early_mb} → {node.memory_info().rss >> 20}"
        sent_count = int(camera.stdout.read().split()[-1])
        idle_percent = _measure_cpu_percent(node, 10) if arguments.idle else "-"
    results = json.loads(results_path.read_text())
    latencies_ms, statuses = min(results["latencies"].values(), key=len), results["statuses"]
    print_row(
        model,
        sent_count / arguments.seconds,
        100 * len(latencies_ms) / sent_count,
        *(
            int(statuses[-1][key]) - int(statuses[0][key]) if statuses else "-"
            for key in ("frames_lost_in_transport", "frames_dropped")
        ),
        float(np.mean(latencies_ms)),
        *np.percentile(latencies_ms, [50, 99]).tolist(),
        float(np.median(latencies_ms[-len(latencies_ms) // 10 :])),
        cpu_percent,
        memory,
        idle_percent,
    )
    if topside:
        viewer_count = min(map(len, json.loads(viewer_path.read_text())["latencies"].values()))
        print(f"The viewer received {100 * viewer_count / sent_count:.1f}%.")
    for message in {status["message"].partition(".")[0] for status in statuses[:-2]} - {"OK"}:
        print(f"/diagnostics: {message}")


def main() -> None:
    """Print one table row for each of `--models`."""
    arguments = _parse_arguments()
    print_row(
        "model",
        "sent Hz",
        "delivered %",
        "frames lost before the node",
        "frames dropped in the node",
        "mean ms",
        "median ms",
        "p99 ms",
        "last tenth's median ms",
        "CPU %",
        "memory MB, first tenth → end",
        "idle CPU %",
    )
    with ExitStack() as stack:
        directory, topside = stack.enter_context(tempfile.TemporaryDirectory()), []
        if arguments.tether_mbit:
            topside = stack.enter_context(ros_graph.create_tether())
            ros_graph.limit_tether_rate(arguments.tether_mbit)
        else:
            ros_graph.confine_to_loopback()
            if arguments.default_profile:  # discovery stays on localhost; the node sets a profile
                del os.environ[dds.get_profile_variable()]
        frames_path = Path(directory, "frames.npz")
        _save_messages(frames_path, arguments)
        for model in arguments.models:
            _measure_model(model, frames_path, topside, arguments)


if __name__ == "__main__":
    main()
