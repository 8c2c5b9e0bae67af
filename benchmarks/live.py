"""Delivery and latency of `uw-enhance live`, from an RTP sender to a real browser and to RTP.

Enhancement is switched on and off every few seconds, so that machine load affects both equally.
"""

import argparse
import bisect
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import av
import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.common import SIZES, create_parser, load_frames, print_row
from tools.ros_graph import run_process
from uw_enhance.live import rtp
from uw_enhance.live.source import Gap
from uw_enhance.media.video_codec import VideoDecoder, VideoEncoder

_HOST, _RATE_HZ, _BIT_RATE = "127.0.0.1", 30, 8_000_000
_BLOCK_FRAMES = 120  # the length of the clip, and of each period with or without enhancement
_BIT_COUNT, _CELL_PIXELS = 7, 32  # of the frame's index, which is drawn in its top left corner
# In this process, strength 0 bypasses the network and the kernel. The product would run both.
_SERVER_PROGRAM = """
import sys
from uw_enhance.runtime.process import tune_process
tune_process()
import numpy as np
from uw_enhance.cli.main import main
from uw_enhance.stream import Result, Stream
process_frame, ones = Stream.process_frame, np.ones((64, 64, 3), np.float32)
Stream.process_frame = lambda stream, frame, *arguments: (
    process_frame(stream, frame, *arguments) if stream.strength
    else Result(frame.pixels, ones, ones)
)
sys.exit(main())
"""
_PAGE_SCRIPT = f"""() => {{
window.arrivals = [];
const probe = new OffscreenCanvas({_BIT_COUNT}, 1).getContext("2d", {{willReadFrequently: true}});
const prototype = ImageBitmapRenderingContext.prototype, draw = prototype.transferFromImageBitmap;
prototype.transferFromImageBitmap = function (bitmap) {{
  const timeS = (performance.timeOrigin + performance.now()) / 1000;
  probe.drawImage(bitmap, 0, 8, {_BIT_COUNT * _CELL_PIXELS}, 1, 0, 0, {_BIT_COUNT}, 1);
  const values = probe.getImageData(0, 0, {_BIT_COUNT}, 1).data.filter((_, i) => i % 4 === 1);
  arrivals.push([timeS, values.reduce((sum, value, bit) => sum + (value >> 7 << bit), 0)]);
  draw.call(this, bitmap);
}};
}}"""
_SWITCH_SCRIPT = """timesS => timesS.forEach((timeS, index) => setTimeout(() => {
  strength.value = index % 2;
  strength.onchange();
}, 1000 * timeS - Date.now()))"""

type Arrival = tuple[float, int]  # the system time in seconds, and the index in the clip


class _Browser:
    """Headless Chromium, which shows `url` until `stack` closes."""

    def __init__(self, url: str, stack: ExitStack) -> None:
        directory = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        flags = ["--headless", "--no-first-run", "--window-size=1280,860", "--disable-quic"]
        flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        flags += [f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {_HOST}", "--log-level=3"]
        flags += ["--remote-debugging-port=0", f"--user-data-dir={directory}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        process = stack.enter_context(run_process(["chromium", *flags, url], subprocess.PIPE))
        self._endpoint = next(line for line in process.stdout or () if "ws://" in line).split()[-1]
        self._playwright = stack.enter_context(sync_playwright())

    def evaluate_script(self, script: str, argument: object = None) -> Any:
        """Connect only for this call, because a debugger gets a copy of every WebSocket message."""
        with closing(self._playwright.chromium.connect_over_cdp(self._endpoint)) as connection:
            page = connection.contexts[0].pages[0]
            page.wait_for_selector("#strength")
            return page.evaluate(script, argument)


def _encode_clip(video: Path | None, size: tuple[int, int]) -> list[bytes]:
    encoder, frames = VideoEncoder("h264", _BIT_RATE), load_frames(video, size, _BLOCK_FRAMES)
    packets = []
    for index in range(_BLOCK_FRAMES):
        rgb, bits = frames[index % len(frames)].copy(), index >> np.arange(_BIT_COUNT) & 1
        rgb[:16, : _BIT_COUNT * _CELL_PIXELS] = 255 * bits.repeat(_CELL_PIXELS)[:, None]
        packets.append(encoder.encode_frame(rgb, index / _RATE_HZ).data)
    return packets


def _send_clip(clip: list[bytes], port: int, frame_count: int, start_s: float) -> list[float]:
    """Send `frame_count` frames of the looped `clip` from `start_s`. Return each one's time."""
    times_s = []
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect((_HOST, port))
        file = SimpleNamespace(write=sender.send)
        with av.open(file, "w", "rtp", {"rtpflags": "skip_rtcp"}, buffer_size=1400) as container:
            stream = container.add_mux_stream("h264", width=16, height=16)
            for index in range(frame_count):
                packet: av.Packet[Any] = av.Packet(clip[index % len(clip)])
                packet.stream, packet.time_base = stream, Fraction(1, _RATE_HZ)
                packet.pts = packet.dts = index
                time.sleep(max(0, start_s + index / _RATE_HZ - time.time()))
                times_s.append(time.time())
                container.mux(packet)
    return times_s


def _receive_output(receiver: socket.socket, end_s: float) -> list[tuple[bytes, float]]:
    datagrams = []
    while time.time() < end_s:
        try:
            datagrams.append((receiver.recv(2000), time.time()))
        except TimeoutError:
            continue
    return datagrams


def _decode_output(datagrams: list[tuple[bytes, float]]) -> Iterator[Arrival]:
    """Yield the frames of the output, each with the time of its last datagram."""
    depacketizer, decoder = rtp.Depacketizer("h264"), VideoDecoder[float]("h264")
    for packet in filter(None, (rtp.parse_packet(*item) for item in datagrams)):
        for unit in depacketizer.add_packet(packet, Gap.NONE):
            for frame, time_s in decoder.decode_packet(unit.data, unit.arrival_s):
                row = frame.to_ndarray()[8, _CELL_PIXELS // 2 :: _CELL_PIXELS][:_BIT_COUNT]
                yield time_s, int((row > 127) @ (1 << np.arange(_BIT_COUNT)))


def _match_latencies_ms(arrivals: Sequence[Arrival], sent_s: list[float]) -> dict[int, float]:
    """Return the latency by frame number. An arrival is of the last frame sent with its index."""
    latencies_ms: dict[int, float] = {}
    for time_s, index in arrivals:
        newest = bisect.bisect(sent_s, time_s) - 1
        if 0 <= (number := newest - (newest - index) % _BLOCK_FRAMES) > newest - _RATE_HZ:
            latencies_ms.setdefault(number, 1e3 * (time_s - sent_s[number]))
    return latencies_ms


def _print_results(name: str, arrivals: Sequence[Arrival], sent_s: list[float]) -> None:
    """Print a row for the odd blocks, which are enhanced, and the even ones. Block 0 warms up."""
    latencies_ms, block_count = _match_latencies_ms(arrivals, sent_s), len(sent_s) // _BLOCK_FRAMES
    cells: list[object] = []
    medians_ms = []
    for blocks in (range(1, block_count, 2), range(2, block_count, 2)):
        values = [value for key, value in latencies_ms.items() if key // _BLOCK_FRAMES in blocks]
        median_ms, worst_ms = np.percentile(values or np.nan, [50, 99])
        cells += [f"{len(values) / len(blocks) / _BLOCK_FRAMES:.1%}", median_ms, worst_ms]
        medians_ms.append(median_ms)
    print_row(name, *cells, medians_ms[0] / medians_ms[1])


def _measure_latency(
    browser: _Browser, receiver: socket.socket, clip: list[bytes], port: int, duration_s: float
) -> None:
    block_s, start_s = _BLOCK_FRAMES / _RATE_HZ, time.time() + 3
    block_count = 1 + 2 * max(1, round(duration_s / block_s / 2))
    switch_times_s = [start_s + block * block_s for block in range(2, block_count)]
    browser.evaluate_script(_SWITCH_SCRIPT, switch_times_s)
    with ThreadPoolExecutor(1) as threads:
        output = threads.submit(_receive_output, receiver, start_s + block_count * block_s + 0.5)
        sent_s = _send_clip(clip, port, block_count * _BLOCK_FRAMES, start_s)
    columns = ["delivered", "median ms", "99th percentile ms"]
    print_row("Path", *(f"{a} {b}" for a in ("Enhanced", "Bypassed") for b in columns), "Ratio")
    _print_results("Page", browser.evaluate_script("arrivals"), sent_s)
    _print_results("Output", list(_decode_output(output.result())), sent_s)


def _measure_memory(
    browser: _Browser, pid: int, clip: list[bytes], port: int, duration_s: float
) -> None:
    print_row("Seconds", "Server MB", "Browser's largest process MB")
    frame_count, server = round(duration_s * _RATE_HZ), psutil.Process(pid)
    with ThreadPoolExecutor(1) as threads:
        sender = threads.submit(_send_clip, clip, port, frame_count, time.time())
        for step in range(1, 11):
            time.sleep(duration_s / 10)
            children = psutil.Process().children(recursive=True)
            groups = [server], [child for child in children if child.name() == "chromium"]
            sizes_mb = [max(item.memory_info().rss for item in group) // 10**6 for group in groups]
            print_row(round(step * duration_s / 10), *sizes_mb)
        sender.result()
    print(f"The page drew {browser.evaluate_script('arrivals.length')} of {frame_count} frames")


def _run_benchmark(arguments: argparse.Namespace, stack: ExitStack) -> None:
    clip = _encode_clip(arguments.video, SIZES[arguments.size])
    receiver = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    receiver.bind((_HOST, 0))
    receiver.settimeout(0.1)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-c", _SERVER_PROGRAM, "live", f"udp://{_HOST}:{port}", "--port=0"]
    command += [f"--output=rtp://{_HOST}:{receiver.getsockname()[1]}"]
    command += [f"--device={arguments.device}"]
    if arguments.memory:
        command += [f"--record={stack.enter_context(TemporaryDirectory())}/dive.mp4"]
    server = stack.enter_context(run_process(command, subprocess.PIPE))
    url = next(line for line in server.stdout or () if line.startswith("Open ")).split()[1]
    browser = _Browser(url, stack)
    browser.evaluate_script(_PAGE_SCRIPT)
    if arguments.memory:
        _measure_memory(browser, server.pid, clip, port, arguments.seconds)
    else:
        _measure_latency(browser, receiver, clip, port, arguments.seconds)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--size", choices=SIZES, default="720p")
    parser.add_argument("--seconds", type=float, default=64)
    parser.add_argument("--memory", action="store_true", help="also record, and print the memory")
    with ExitStack() as stack:
        _run_benchmark(parser.parse_args(), stack)


if __name__ == "__main__":
    main()
