"""The errors of `uw-enhance live`, and the parsing of its addresses."""

import contextlib
import socket
import struct
import sys
import threading

import pytest
from live.harness import LOCALHOST, find_free_port

from uw_enhance import InputError
from uw_enhance.cli.main import build_parser, main
from uw_enhance.live.address import quote_credentials, redact_url
from uw_enhance.live.options import LiveOptions
from uw_enhance.live.sdp import read_sdp
from uw_enhance.live.session import Session


@pytest.fixture
def read_error(capfd, monkeypatch):
    wait_for_error = Session.wait_for_error  # a session that has no error would run forever
    monkeypatch.setattr(Session, "wait_for_error", lambda session: wait_for_error(session, 20))

    def run_command(*arguments):
        assert main(["live", "--device=cpu", "--port=0", *map(str, arguments)]) == 1
        (line,) = capfd.readouterr().err.splitlines()
        assert "secret" not in line
        return line

    return run_command


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("udp://127.0.0.1", "expected udp://HOST:PORT"),
        ("rtp://127.0.0.1:99999", "port from 1 to 65535"),
        ("udp://a:secret@127.0.0.1:{udp}", "not a valid address"),
        ("rtsp://a:secret@127.0.0.1:{tcp}/main", "Connection refused"),
        ("rtsp://a:se/cret#secret@127.0.0.1:{tcp}/main", "Connection refused"),
        ("rtsp://127.0.0.1:{tcp}/main?password=secret", "Connection refused"),
        ("rtps://a:secret@127.0.0.1/main", "expected udp://, rtp://, rtsp://"),
        ("a:secret@127.0.0.1/main", "expected udp://, rtp://, rtsp://"),
        ("{directory}/missing.mp4", "cannot open"),
        ("{directory}/old.mp4", "not a readable video"),
        ("/dev/null", "cannot open /dev/null"),
        ("{input} --output tcp://a:secret@127.0.0.1:1", "expected rtp://HOST:PORT or udp://"),
        ("{input} --output rtp://127.0.0.1:{udp}", "would send to the input"),
        ("{input} --record {directory}/old.mp4", "it exists"),
        ("{input} --record {directory}/new.avi", "expected .mp4, .mov, .mkv, .ts"),
        ("{input} --record {directory}/new.mp4 --model unknown", "unknown model"),
    ],
)
def test_wrong_argument_gives_one_line(arguments, expected, read_error, port, tmp_path):
    (tmp_path / "old.mp4").write_text("yesterday's dive")
    values = {"udp": port, "tcp": find_free_port(socket.SOCK_STREAM), "directory": tmp_path}
    arguments = arguments.format(input=f"udp://{LOCALHOST}:{port}", **values)
    assert expected in read_error(*arguments.split())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["yesterday's dive"]


def test_port_in_use_gives_one_line(read_error, port):
    address = f"udp://{LOCALHOST}:{port}"
    with socket.create_server((LOCALHOST, 0)) as server:
        assert "another with --port" in read_error(address, "--port", server.getsockname()[1])
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as GStreamer does
        receiver.bind((LOCALHOST, port))
        assert f"{port}: the port is in use" in read_error(address)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (struct.pack("!BBHII", 0x80, 96, 0, 0, 0) + b"\x90\x80", "RTP (payload type 96)"),  # VP8
        (struct.pack("!BBHII", 0x80, 26, 0, 0, 0) + b"\x01\x00", "RTP (payload type 26)"),  # JPEG
        (b"\xff\xd8", "data"),
    ],
)
def test_unsupported_codec_gives_one_line(header, expected, read_error, port):
    def send_datagrams():
        while not stop.wait(0.002):
            sender.sendto(header + bytes(500), (LOCALHOST, port))

    stop, thread = threading.Event(), threading.Thread(target=send_datagrams)
    with socket.socket(type=socket.SOCK_DGRAM) as sender, contextlib.ExitStack() as stack:
        sender.bind((LOCALHOST, 0))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        assert f"unsupported {expected}" in read_error(f"udp://{LOCALHOST}:{port}")


def test_missing_library_names_the_extra(read_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert "pip install '.[live]'" in read_error("a.mp4")


def test_missing_ros_gives_one_line(read_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert "ROS 2 is not sourced" in read_error("ros:/camera/image_raw")


@pytest.mark.parametrize(
    "arguments", ["{}", "live a {}", "live a --port {}", "live a --port={}", "live a --input={}"]
)
def test_usage_error_shows_no_password(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.format("rtsp://a:se\\cret'@127.0.0.1/main").split())
    error = capsys.readouterr().err
    assert "rtsp://***@127.0.0.1/main" in error
    assert "cret" not in error


def test_every_option_is_a_flag():
    values = vars(build_parser().parse_args(["live", "a"]))
    assert LiveOptions(**{name: values[name] for name in LiveOptions.get_specs()}) == LiveOptions()


@pytest.mark.parametrize(
    ("url", "redacted", "quoted"),
    [
        ("rtsp://camera:554/main", None, None),
        ("dives/a@b.mp4", None, None),
        ("rtsp://a:b%40c@camera/main", "rtsp://***@camera/main", None),
        ("rtsp://a:b@c/d@camera/main", "rtsp://***@camera/main", "rtsp://a:b%40c%2Fd@camera/main"),
        ("rtsp://a:b?c@camera/main", "rtsp://***", "rtsp://a:b%3Fc@camera/main"),
        ("rtsp://camera/main?auth=b", "rtsp://camera/main?***", None),
        ("rtsp://camera/user=a_password=b_0.sdp", "rtsp://camera/user=a_password=***", None),
        ("rtsp://camera/main?password=b@c", "rtsp://***", None),
    ],
)
def test_credentials_are_redacted_and_quoted(url, redacted, quoted):
    assert (redact_url(url), quote_credentials(url)) == (redacted or url, quoted or url)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c=IN IP4 127.0.0.1\nm=audio 5600 RTP/AVP 0", "m=video PORT"),
        ("c=IN IP4 127.0.0.1\nm=video 0 RTP/AVP 96", "valid port"),
        ("m=video 5600 RTP/AVP 96", "c=IN IP4 ADDRESS"),
        ("c=IN IP4 127.0.0.1\nm=video 5600 RTP/AVP 96\na=rtpmap:96 VP8/90000", "codec VP8"),
        ("c=IN IP4 127.0.0.1\nm=video 5600 RTP/AVP 96\na=fmtp:96 sprop-sps=A", "not base64"),
        pytest.param("x" * 70_000, "too large", id="large"),
    ],
)
def test_invalid_sdp_file_names_the_cause(text, expected, tmp_path):
    (tmp_path / "a.sdp").write_text(text)
    with pytest.raises(InputError, match=expected):
        read_sdp(tmp_path / "a.sdp")
