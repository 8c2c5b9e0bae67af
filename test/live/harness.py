"""Senders and receivers of real video streams on 127.0.0.1, and sessions to test with them."""

import contextlib
import functools
import itertools
import socket
import subprocess
import sys
import threading
import time
from fractions import Fraction

import av
import cv2
from cameras import encode_video_packets

from tools.ros_graph import run_process
from uw_enhance.live.options import LiveOptions
from uw_enhance.live.session import Session, open_source
from uw_enhance.quality.metrics import compute_psnr

LOCALHOST = "127.0.0.1"


def find_free_port(socket_type=socket.SOCK_DGRAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind((LOCALHOST, 0))
        return probe.getsockname()[1]


def resize_frames(frames, size):
    return [cv2.resize(rgb, size) for rgb in frames]


def compute_best_psnr(rgb, references):
    return max(compute_psnr(rgb, item) for item in references if item.shape == rgb.shape)


def keep_last_unit(access_unit):
    return access_unit[access_unit.rindex(b"\0\0\1") :]


class Sender(contextlib.ExitStack):
    """Sends `frames` in a loop at 50 Hz, with FFmpeg's muxer for `protocol`, until it is closed.

    Attributes:
        loss_period: Drop one in this many datagrams, or frames for RTSP; 0 drops none.
    """

    def __init__(self, protocol, destination, frames, codec="h264", has_parameter_sets=True):
        super().__init__()
        self.loss_period, self._item_count, self._stop = 0, 0, threading.Event()
        self._protocol, self._destination = protocol, destination
        self._packets = encode_video_packets(frames, codec)
        if not has_parameter_sets:
            self._packets = [(*item[:2], keep_last_unit(item[2])) for item in self._packets]
        if protocol == "rtsp":
            container = av.open(destination, "w", "rtsp", {"rtsp_transport": "tcp"}, timeout=10)
        else:
            self._socket = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            self._socket.bind((LOCALHOST, 0))
            options = {"flush_packets": "1"}
            # As with FFmpeg's command line, MPEG-TS packets are not aligned to the datagrams.
            container = av.open(self, "w", protocol, options, buffer_size=1472)
        self._container = container
        self.enter_context(contextlib.suppress(av.FFmpegError))
        self.enter_context(container)
        height, width = frames[0].shape[:2]
        self._stream = container.add_mux_stream(codec, width=width, height=height)
        thread = threading.Thread(target=self._send_packets)
        thread.start()
        self.callback(thread.join)
        self.callback(self._stop.set)

    def write(self, datagram):
        if not self._is_lost():
            self._socket.sendto(datagram, (LOCALHOST, self._destination))

    def _is_lost(self):
        self._item_count += 1
        return self.loss_period and self._item_count % self.loss_period == 0

    def _send_packets(self):
        for index, (_, is_keyframe, data) in enumerate(itertools.cycle(self._packets)):
            packet = av.Packet(data)
            packet.stream, packet.time_base = self._stream, Fraction(1, 50)
            packet.pts, packet.dts, packet.is_keyframe = index, index, is_keyframe
            if self._protocol != "rtsp" or not self._is_lost():
                with contextlib.suppress(av.FFmpegError):  # a test may stop the RTSP server
                    self._container.mux(packet)
            if self._stop.wait(0.02):
                return


class ObservedSession(Session, contextlib.AbstractContextManager):
    """A session on a free port that keeps its `frames` and its terminal `messages`."""

    def __init__(self, address, options=None, **arguments):
        self.frames, self.messages = [], []
        options = LiveOptions(device="cpu", **options or {})
        create_source = functools.partial(open_source, str(address))
        super().__init__(create_source, options, self.messages.append, **{"port": 0} | arguments)
        self.pipeline.consumers.append(self.frames.append)

    def __exit__(self, *_):
        self.close()
        assert self._errors.empty(), self._errors.get()

    def wait_for_frames(self, count, shape=None, timeout_s=30):
        """Return the next `count` frames, or the next of `shape`."""
        start, deadline_s = len(self.frames), time.monotonic() + timeout_s
        while True:
            frames = [frame for frame in self.frames[start:] if shape in (None, frame.raw.shape)]
            if len(frames) >= count:
                return frames[:count]
            assert time.monotonic() < deadline_s, self.messages
            time.sleep(0.01)


@contextlib.contextmanager
def run_live(*arguments, prologue=""):
    """Run `uw-enhance live` after the Python code `prologue`. Yield the process and its URL."""
    program = f"import sys; {prologue}\nfrom uw_enhance.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "live", "--device=cpu", "--port=0"]
    with run_process([*command, *map(str, arguments)], subprocess.PIPE) as process:
        line = next(line for line in process.stdout if line.startswith("Open "))
        yield process, line.split()[1]


def read_video(path, **arguments):
    """Return the time in seconds and the RGB pixels of each frame of a file."""
    with av.open(path, **arguments) as container:
        frames = list(container.decode(video=0))
    assert not any(frame.is_corrupt for frame in frames)
    return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in frames]


def is_signal_lost_image(rgb):
    """Return whether `rgb` is mostly red, with white text."""
    red, green, blue = rgb.mean((0, 1))
    return red > 3 * max(green, blue) and (rgb.min(2) > 150).any()
