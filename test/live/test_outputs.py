"""`--output` and `--record`, read back by FFmpeg."""

import io
import resource
import select
import socket
import threading
import time
from contextlib import closing

import av
import numpy as np
import pytest
from cameras import decode_video_packets
from live.harness import (
    LOCALHOST,
    ObservedSession,
    Sender,
    compute_best_psnr,
    find_free_port,
    is_signal_lost_image,
    read_video,
    resize_frames,
    run_live,
)

from uw_enhance.live import rtp
from uw_enhance.live.options import LiveOptions
from uw_enhance.live.pipeline import LiveFrame
from uw_enhance.live.sink import Recorder
from uw_enhance.live.source import Gap
from uw_enhance.live.status import Status

slow = pytest.mark.slow


def receive_frames(scheme, port, frames):
    """Append the RGB frames that FFmpeg's own demuxer receives, until one says `SIGNAL LOST`."""
    options = {"analyzeduration": "1", "fpsprobesize": "0"}
    if scheme == "rtp":
        text = f"v=0\nc=IN IP4 {LOCALHOST}\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
        file, name = io.BytesIO(text.encode()), "sdp"
        options |= {"protocol_whitelist": "udp,rtp", "localaddr": LOCALHOST}
    else:
        file, name = f"udp://{LOCALHOST}:{port}?localaddr={LOCALHOST}", "mpegts"
    with av.open(file, "r", name, container_options=options, timeout=20) as container:
        for packet in container.demux():
            if frames or packet.is_keyframe:
                frames += [frame.to_ndarray(format="rgb24") for frame in packet.decode()]
            if frames and is_signal_lost_image(frames[-1]):
                return


@slow
@pytest.mark.parametrize("scheme", ["rtp", "udp"])
def test_output_can_be_joined_late_and_shows_a_lost_signal(scheme, pan, port, wait_until):
    output_port, received = find_free_port(), []
    output = f"{scheme}://{LOCALHOST}:{output_port}"
    receiver = threading.Thread(target=receive_frames, args=(scheme, output_port, received))
    with ObservedSession(f"udp://{LOCALHOST}:{port}", output=output) as session:
        with Sender("rtp", port, pan):
            session.wait_for_frames(3)
            receiver.start()
            wait_until(lambda: len(received) > 3, 20)
        receiver.join()
    enhanced = [frame.enhanced for frame in session.frames]
    assert compute_best_psnr(received[2], enhanced) > 25
    assert np.abs(received[2].mean((0, 1)) - np.mean(enhanced, (0, 1, 2))).max() < 4
    assert is_signal_lost_image(received[-1])


def test_rtp_output_has_payload_type_96_and_ends_with_a_lost_signal(pan, port):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind((LOCALHOST, 0))
        receiver.settimeout(20)
        output = f"rtp://{LOCALHOST}:{receiver.getsockname()[1]}"
        with ObservedSession(f"udp://{LOCALHOST}:{port}", output=output), Sender("rtp", port, pan):
            datagrams = [receiver.recv(2000)]
        while select.select([receiver], [], [], 0)[0]:
            datagrams.append(receiver.recv(2000))
    assert {(item[0], item[1] & 0x7F) for item in datagrams} == {(0x80, 96)}
    assert max(map(len, datagrams)) <= 1400
    depacketizer = rtp.Depacketizer("h264")
    packets = [rtp.parse_packet(datagram, 0) for datagram in datagrams]
    units = [unit.data for item in packets for unit in depacketizer.add_packet(item, Gap.NONE)]
    first, *_, last = decode_video_packets(units)
    assert (is_signal_lost_image(first), is_signal_lost_image(last)) == (False, True)


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".mkv", ".ts"])
def test_unfinished_recording_keeps_sizes_and_times(suffix, pan, tmp_path):
    path, stop = tmp_path / "new" / f"dive{suffix}", threading.Event()
    images = [*pan, *resize_frames(pan, (208, 144)), *pan]
    times_s = [index / 30 + 5 * (index >= 12) for index in range(36)]
    with closing(Recorder(path, Status(pytest.fail))) as recorder:
        stop.set()
        for image, time_s in zip(images, times_s, strict=True):
            recorder.submit_frame(LiveFrame(image, image, None, time.monotonic(), time_s))
            recorder.write_frames(LiveOptions, stop)
        assert len(read_video(path)) >= 36 - 9
    frames = read_video(path)
    assert [time_s - frames[0][0] for time_s, _ in frames] == pytest.approx(times_s, abs=0.002)
    for (_, rgb), image in zip(frames, images, strict=True):
        assert compute_best_psnr(rgb, [image]) > 28


@slow
def test_recording_survives_a_reconnect_and_sigkill_without_pytorch(
    pan, port, tmp_path, wait_until
):
    path, larger = tmp_path / "dive.mp4", resize_frames(pan, (208, 144))

    def has_recorded(condition):
        try:
            return any(condition(rgb) for _, rgb in read_video(path))
        except (av.FFmpegError, IndexError, AssertionError):  # the file is being written
            return False
        finally:
            time.sleep(0.1)

    prologue = "sys.modules['torch'] = sys.modules['rclpy'] = None"
    with run_live(f"udp://{LOCALHOST}:{port}", "--record", path, prologue=prologue) as (process, _):
        with Sender("rtp", port, pan):
            wait_until(lambda: has_recorded(lambda rgb: True))
        wait_until(lambda: has_recorded(is_signal_lost_image))
        with Sender("rtp", port, larger):
            wait_until(lambda: has_recorded(lambda rgb: rgb.shape[1] == 208))
            process.kill()
    frames = [rgb for _, rgb in read_video(path)]
    assert (frames[0].shape[1], frames[-1].shape[1]) == (160, 208)


def test_write_error_stops_only_the_recording(pan, port, tmp_path, wait_until):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with ObservedSession(f"udp://{LOCALHOST}:{port}", record=tmp_path / "a.ts") as session:
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
        try:
            with Sender("rtp", port, pan):
                wait_until(lambda: any("has stopped" in text for text in session.messages))
                session.wait_for_frames(3)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert "has stopped: File too large" in session.status.list_warnings()[-1]
    assert (tmp_path / "a.ts").stat().st_size >= 30_000


def test_recording_with_no_frame_leaves_no_file(port, tmp_path):
    ObservedSession(f"udp://{LOCALHOST}:{port}", record=tmp_path / "a.mkv").close()
    assert not list(tmp_path.iterdir())
