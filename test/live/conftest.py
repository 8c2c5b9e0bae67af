import json
import os
import shutil
import socket
from contextlib import ExitStack

import pytest
from live.harness import LOCALHOST, find_free_port

from tools.ros_graph import run_process


def find_program(name):
    """Return the path of program `name`. Without it the test is skipped, or fails in CI."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


@pytest.fixture
def port():
    """A free UDP port."""
    return find_free_port()


class RtspServer(ExitStack):
    """MediaMTX, on one TCP port of 127.0.0.1. Anyone may publish; reading needs the password."""

    password = "s3cr@t#(x)"

    def __init__(self, directory, wait_until):
        super().__init__()
        self._path, self._wait_until = directory / "mediamtx.yml", wait_until
        self._address = LOCALHOST, find_free_port(socket.SOCK_STREAM)
        self.location = "{}:{}".format(*self._address)
        self.publish_url = f"rtsp://{self.location}/main"
        self.url = f"rtsp://pilot:{self.password}@{self.location}/main"
        configuration = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "logLevel": "error",
            "rtspAddress": self.location,
            "rtspTransports": ["tcp"],
            "paths": {"main": {}, "unused": {}},
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "pilot", "pass": self.password, "permissions": [{"action": "read"}]},
            ],
        }
        self._path.write_text(json.dumps(configuration))

    def start_process(self):
        self.process = self.enter_context(run_process([find_program("mediamtx"), self._path]))
        self._wait_until(self._is_listening, 20)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(self._address) == 0


@pytest.fixture
def rtsp_server(tmp_path, wait_until):
    with RtspServer(tmp_path, wait_until) as server:
        server.start_process()
        yield server


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    # The browser resolves no name, so it reaches only the server under test.
    flags = [f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOCALHOST}", "--disable-quic"]
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=flags)
