"""Real streams through a whole session."""

import base64
import re
import signal
import socket
import time
from contextlib import ExitStack

import av
import numpy as np
import pytest
from cameras import encode_video_packets
from live.harness import (
    LOCALHOST,
    ObservedSession,
    Sender,
    compute_best_psnr,
    resize_frames,
)

from uw_enhance import InputError
from uw_enhance.live import udp_source
from uw_enhance.live.demuxer import demux_packets
from uw_enhance.live.status import SIGNAL_TIMEOUT_S

slow = pytest.mark.slow


def check_frames(frames, references):
    assert min(compute_best_psnr(frame.raw, references) for frame in frames) > 30
    assert all(np.abs(frame.enhanced.astype(int) - frame.raw).mean() > 3 for frame in frames)


@pytest.mark.parametrize(
    ("protocol", "codec"),
    [
        ("rtp", "h264"),
        pytest.param("rtp", "hevc", marks=slow),
        pytest.param("mpegts", "h264", marks=slow),
        pytest.param("rtp_mpegts", "h264", marks=slow),
        pytest.param("rtsp", "h264", marks=slow),
    ],
)
def test_stream_survives_loss_restart_and_size_change(protocol, codec, pan, port, request):
    destination, address = port, f"udp://{LOCALHOST}:{port}"
    if protocol == "rtsp":
        server = request.getfixturevalue("rtsp_server")
        destination, address = server.publish_url, server.url
    with Sender(protocol, destination, pan, codec) as sender, ExitStack() as stack:
        time.sleep(0.25)  # the session joins late
        session = stack.enter_context(ObservedSession(address))
        check_frames(session.wait_for_frames(8), pan)
        assert not any("lost" in message for message in session.messages)
        sender.loss_period = 23 if protocol != "rtsp" else 5
        session.wait_for_frames(16)
        if codec == "h264" and protocol != "rtsp":
            assert any("packets were lost" in message for message in session.messages)
        sender.loss_period = 0
        check_frames(session.wait_for_frames(16)[-4:], pan)
        sender.close()
        larger = resize_frames(pan, (208, 144))
        with Sender(protocol, destination, larger, codec):
            check_frames(session.wait_for_frames(12, (144, 208, 3))[-4:], larger)
        assert any("receiving 208×144" in message for message in session.messages)


@slow
def test_rtsp_stall_and_server_restart_show_no_old_frame_or_password(rtsp_server, pan, wait_until):
    with ExitStack() as stack:
        stack.enter_context(Sender("rtsp", rtsp_server.publish_url, pan))
        time.sleep(0.25)
        session = stack.enter_context(ObservedSession(rtsp_server.url))
        session.wait_for_frames(3)
        rtsp_server.process.send_signal(signal.SIGSTOP)
        stop_s = time.monotonic()
        wait_until(lambda: "lost" in session.status.input_message)
        assert session.frames[-1].arrival_s < stop_s + SIGNAL_TIMEOUT_S
        rtsp_server.process.kill()
        wait_until(lambda: "refused" in session.status.input_message)
        rtsp_server.start_process()
        stack.enter_context(Sender("rtsp", rtsp_server.publish_url, pan))
        check_frames(session.wait_for_frames(3), pan)
    assert not any(re.search("pilot|s3cr", message) for message in session.messages)


@slow
@pytest.mark.parametrize(
    ("url", "reason"),
    [("pilot:{}@{}/unused", "no stream at this path"), ("{1}/main", "password is missing")],
)
def test_rtsp_rejection_names_the_cause(rtsp_server, url, reason):
    with pytest.raises(InputError, match=reason) as error:
        ObservedSession("rtsp://" + url.format(rtsp_server.password, rtsp_server.location))
    assert "s3cr" not in str(error.value)


@slow
def test_end_of_a_transport_stream_releases_no_old_frame(pan, port):
    with ObservedSession(f"udp://{LOCALHOST}:{port}") as session:
        with Sender("mpegts", port, pan):
            session.wait_for_frames(3)
        time.sleep(0.3)
        frame_count = len(session.frames)
        time.sleep(0.5)
        assert len(session.frames) == frame_count


def test_sdp_file_supplies_the_parameter_sets(pan, port, tmp_path):
    units = encode_video_packets(pan)[0][2].split(b"\0\0\1")[1:3]
    sprop = ",".join(base64.b64encode(unit.rstrip(b"\0")).decode() for unit in units)
    lines = ["v=0", f"c=IN IP4 {LOCALHOST}", "m=audio 9 RTP/AVP 0", f"m=video {port} RTP/AVP 96 "]
    lines += ["a=rtpmap:96 h264/90000", f"a=fmtp:96 sprop-parameter-sets={sprop}; x=1"]
    (tmp_path / "camera.SDP").write_text("\r\n".join(lines), "utf-8-sig")
    with (
        ObservedSession(tmp_path / "camera.SDP") as session,
        Sender("rtp", port, pan, has_parameter_sets=False),
    ):
        check_frames(session.wait_for_frames(3), pan)


def test_missing_parameter_sets_are_reported(pan, port, wait_until, monkeypatch):
    monkeypatch.setattr(udp_source, "_PARAMETER_SETS_TIMEOUT_S", 0.1)
    with (
        ObservedSession(f"udp://{LOCALHOST}:{port}") as session,
        Sender("rtp", port, pan, has_parameter_sets=False),
    ):
        wait_until(lambda: any("no parameter sets" in text for text in session.messages))
    assert not session.frames


def test_rtp_input_leaves_the_next_port_free(pan):
    with socket.socket(type=socket.SOCK_DGRAM) as neighbor:
        neighbor.bind((LOCALHOST, 0))
        port = neighbor.getsockname()[1] - 1
        with ObservedSession(f"rtp://{LOCALHOST}:{port}") as session, Sender("rtp", port, pan):
            check_frames(session.wait_for_frames(1), pan)


def write_video(path, frames, codec="libx264", pixel_format="yuv420p", **color):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, pix_fmt=pixel_format)
        height, width = frames[0].shape[:2]
        for name, value in {"height": height, "width": width, **color}.items():
            setattr(stream.codec_context, name, value)
        for rgb in frames:
            frame = av.VideoFrame.from_ndarray(rgb).reformat(
                format=pixel_format,
                dst_colorspace="itu709" if color.get("colorspace") == 1 else "itu601",
                dst_color_range=color.get("color_range"),
            )
            frame.colorspace = color.get("colorspace", 2)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def test_file_plays_in_real_time_and_loops(pan, tmp_path):
    write_video(tmp_path / "a:b.mp4", pan)
    with ObservedSession(tmp_path / "a:b.mp4") as session:
        frames = session.wait_for_frames(20)
    assert frames[-1].time_s - frames[0].time_s > 19 / 30 - 0.15
    check_frames(frames, pan)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "color"),
    [
        ("a.ts", "libx264", "yuv420p", {"colorspace": 1, "color_range": 1}),
        ("a.ts", "libx264", "yuv420p", {"colorspace": 1, "color_range": 2}),
        ("a.ts", "libx264", "yuv420p", {"colorspace": 6, "color_range": 2}),
        ("a.ts", "mpeg2video", "yuv420p", {"colorspace": 6}),
        ("a.avi", "mjpeg", "yuvj422p", {}),  # this and the next are those of USB cameras
        ("a.avi", "rawvideo", "yuyv422", {}),
    ],
)
def test_color_range_and_matrix_are_applied(name, codec, pixel_format, color, tmp_path):
    rgb = np.full((720, 64, 3), (30, 170, 210), np.uint8)
    write_video(tmp_path / name, [rgb] * 4, codec, pixel_format, **color)
    with av.open(tmp_path / name) as container:
        packets = list(demux_packets(container, name))
    frame = next(frame for item in packets for frame in item.decoder.decode_packet(item))
    assert np.abs(frame.decode_pixels(None).pixels.astype(int) - rgb).max() <= 3


@slow
def test_slow_enhancer_drops_frames_and_stays_current(pan, port, monkeypatch):
    with ObservedSession(f"udp://{LOCALHOST}:{port}") as session, Sender("rtp", port, pan):
        process_frame = session.pipeline.stream.process_frame
        delayed = lambda *arguments: time.sleep(0.1) or process_frame(*arguments)  # noqa: E731
        monkeypatch.setattr(session.pipeline.stream, "process_frame", delayed)
        frames = session.wait_for_frames(8)
    assert frames[-1].arrival_s - frames[0].arrival_s > 0.5  # consecutive frames span 0.14 s
    check_frames(frames, pan)


def test_inference_error_gives_the_raw_frame_and_a_warning(pan, port, monkeypatch):
    with ObservedSession(f"udp://{LOCALHOST}:{port}") as session, Sender("rtp", port, pan):
        backend = session.pipeline.stream.enhancer.backend
        monkeypatch.setattr(backend, "predict", lambda _: {"matrix": np.array(np.nan)})
        frame = session.wait_for_frames(3)[-1]
        assert frame.enhanced is frame.raw
        assert "not enhanced" in session.status.list_warnings()[0]
