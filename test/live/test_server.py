"""The server's access rules and its protocol, with an HTTP client."""

import asyncio
import json
import shutil
from urllib.parse import urljoin, urlsplit

import aiohttp
import pytest
from live.harness import LOCALHOST, ObservedSession, Sender, find_free_port

from uw_enhance.live.access import AccessPolicy
from uw_enhance.live.address import Endpoint
from uw_enhance.models.metadata import read_metadata


def get_status_code(url, headers=None):
    async def send_request():
        async with aiohttp.ClientSession(headers=headers) as client:
            if not url.endswith("socket"):
                return (await client.get(url)).status
            try:
                await (await client.ws_connect(url)).close()
            except aiohttp.WSServerHandshakeError as error:
                return error.status
            return 101

    return asyncio.run(send_request())


async def receive_json(websocket, key):
    async with asyncio.timeout(60):
        async for message in websocket:
            if isinstance(message.data, str) and key in message.json():
                return message.json()[key]
    raise ConnectionError


async def request_frame(websocket):
    await websocket.send_json({"request": 0, "split": 0.5})
    while not isinstance(data := (await websocket.receive(30)).data, bytes):
        pass
    return json.loads(data[4 : 4 + int.from_bytes(data[:4])])


@pytest.fixture(scope="module")
def idle_session():
    with ObservedSession(f"udp://{LOCALHOST}:{find_free_port()}") as session:
        yield session


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("", {}, 200),
        ("", {"Host": "localhost:9000"}, 200),  # through an SSH tunnel
        ("", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("", {"Host": "other.example"}, 403),
        ("socket", {"Origin": "{origin}"}, 101),
        ("socket", {"Origin": "http://other.example"}, 403),
        ("socket", {"Origin": "http://127.0.0.1:1"}, 403),
        ("socket", {"Origin": "null"}, 403),
        ("socket", {"Origin": "http://other.example", "Host": "other.example"}, 403),
        ("snapshot.png", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}, 403),
        ("snapshot.png", {}, 503),
        ("static/..%2Fserver.py", {}, 404),
    ],
)
def test_default_host_accepts_only_its_own_origin(idle_session, path, headers, expected):
    (url,) = idle_session.urls
    assert urlsplit(url).hostname == LOCALHOST
    headers = {name: value.format(origin=url.rstrip("/")) for name, value in headers.items()}
    assert get_status_code(url + path, headers) == expected


def test_other_host_requires_the_token(port):
    with ObservedSession(f"udp://{LOCALHOST}:{port}", host="localhost") as session:
        (url,) = session.urls
        assert get_status_code(url.rstrip("/"), {"Host": "topside.example"}) == 200
        assert get_status_code(url + "socket", {"Origin": "http://other.example"}) == 403
        for path, expected in {"": 200, "socket": 101, "static/main.js": 200}.items():
            assert get_status_code(url + path) == expected
            for prefix in ("/", "/é/", urlsplit(url).path[:-2] + "x/"):
                assert get_status_code(urljoin(url, prefix + path)) == 403


def test_wildcard_host_lists_interfaces_with_a_new_token():
    first, second = (AccessPolicy("0.0.0.0") for _ in range(2))
    assert f"http://{LOCALHOST}:1{first.base_path}" in first.list_urls(Endpoint("0.0.0.0", 1))
    assert first.base_path != second.base_path


def test_page_sets_only_valid_live_options_and_names_no_file(port, tmp_path):
    path = str(shutil.copy(read_metadata("lite").path, tmp_path / "site.safetensors"))
    settings = [
        ("model", "lite", None),
        ("model", path, "expected lite, lite_open, metaue, mtur"),
        ("model", "site.safetensors (command line)", None),
        ("strength", 0.5, None),
        ("strength", 2, "expected 0 to 1"),
        ("strength", None, "expected 0 to 1"),
        ("threads", 1, "not an option"),
        ([], 1, "not an option"),
    ]

    async def send_settings():
        async with aiohttp.ClientSession() as client:
            websocket = await client.ws_connect(session.urls[0] + "socket")
            await websocket.send_str("{")
            assert (await receive_json(websocket, "reply"))["error"]
            for name, value, error in settings:
                await websocket.send_json({"name": name, "value": value})
                reply = await receive_json(websocket, "reply")
                assert error in reply["error"] if error else "error" not in reply
            return await receive_json(websocket, "status")

    with ObservedSession(f"udp://{LOCALHOST}:{port}", {"model": path}) as session:
        status = asyncio.run(send_settings())
    assert (status["values"]["strength"], session.pipeline.options.model) == (0.5, path)
    assert session.pipeline.stream.enhancer.weights.name == "site"
    assert str(tmp_path) not in json.dumps(status)


def test_stalled_client_delays_nobody_and_resumes_with_a_recent_frame(pan, port):
    async def request_frames():
        async with aiohttp.ClientSession() as client:
            stalled, active = [await client.ws_connect(url) for _ in range(2)]
            await request_frame(stalled)
            for _ in range(40):
                await request_frame(active)
            return await request_frame(stalled)

    with ObservedSession(f"udp://{LOCALHOST}:{port}") as session, Sender("rtp", port, pan):
        url = session.urls[0] + "socket"
        header = asyncio.run(request_frames())
    assert header["arrival_ms"] > -500  # the frames that it missed span 800 ms
