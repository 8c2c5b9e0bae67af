"""The web server: the page's files, a snapshot, and one WebSocket for each browser.

A browser sends JSON: `{"request": TIME, "split": FRACTION}` for one frame, or `{"name": ...,
"value": ...}` to set an option. The server sends JSON with the `controls`, the `status` or the
`reply` to a setting, and each frame as the binary message of `encode_preview`.

Frames are sent only on request, so none accumulates in the buffers of a slow connection. The
header's `arrival_ms` is on the clock of the request's `TIME`, so a browser knows each frame's age.
"""

import asyncio
import json
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from uw_enhance.live.access import AccessPolicy
from uw_enhance.live.controls import Controls
from uw_enhance.live.dropping_queue import DroppingQueue
from uw_enhance.live.pipeline import LiveFrame, Pipeline
from uw_enhance.live.preview import encode_image, encode_preview, encode_transmission_legend
from uw_enhance.live.status import SIGNAL_TIMEOUT_S
from uw_enhance.options import ModelOptions

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_STATUS_PERIOD_S, _POLL_PERIOD_S, _HEARTBEAT_S = 0.25, 0.1, 10.0
_MAP_PERIOD_S = 0.15  # the maps change slowly, and are sent uncompressed
_MAX_MESSAGE_BYTES = 4096
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Client:
    """One browser's connection, and the frames that it has not yet requested."""

    def __init__(self, websocket: web.WebSocketResponse) -> None:
        self.websocket, self._frames = websocket, DroppingQueue[LiveFrame]()
        self._loop, self._has_work = asyncio.get_running_loop(), asyncio.Event()
        self._request: tuple[float, float] | None = None  # the clock offset in ms, and the split

    def submit_frame(self, frame: LiveFrame) -> None:
        """Queue `frame`, from any thread."""
        self._frames.put(frame)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._has_work.set)

    def record_request(self, browser_time_ms: float, split: float) -> None:
        # The offset is too low by the request's transit time, so a frame never seems too recent.
        self._request = browser_time_ms - 1e3 * time.monotonic(), split
        self._has_work.set()

    async def send_frames(self, pipeline: Pipeline) -> None:
        maps_due_s = 0.0
        while await self._has_work.wait():
            self._has_work.clear()
            if not self._request or not (frame := self._frames.get()[0]):
                continue
            (offset_ms, split), self._request = self._request, None
            if has_maps := frame.time_s >= maps_due_s:
                maps_due_s = frame.time_s + _MAP_PERIOD_S
            arguments = frame, pipeline.options, split, 1e3 * frame.arrival_s + offset_ms, has_maps
            await self.websocket.send_bytes(await asyncio.to_thread(encode_preview, *arguments))


class Server:
    """Serves the frames of `pipeline`. Run `serve_requests` on a thread.

    Args:
        pipeline: The pipeline, of which the page sets the options.
        policy: The access rules.
        get_status: Returns the session's part of the page's status, for JSON.
    """

    def __init__(
        self, pipeline: Pipeline, policy: AccessPolicy, get_status: Callable[[], dict[str, Any]]
    ) -> None:
        self._pipeline, self._policy, self._get_status = pipeline, policy, get_status
        self._controls = Controls(pipeline.options)
        self._model_loader = ThreadPoolExecutor(1, "uw_load_model")
        self._clients: tuple[_Client, ...] = ()  # replaced, because other threads read it

    def submit_frame(self, frame: LiveFrame) -> None:
        """Queue `frame` for each browser, without blocking."""
        for client in self._clients:
            client.submit_frame(frame)

    def serve_requests(self, listener: socket.socket, stop: threading.Event) -> None:
        """Serve the connections of `listener`, until `stop` is set."""
        with self._model_loader:
            asyncio.run(self._serve(listener, stop))

    async def _serve(self, listener: socket.socket, stop: threading.Event) -> None:
        base = self._policy.base_path
        application = web.Application(middlewares=[self._check_access])
        application.on_response_prepare.append(self._add_headers)
        add_route = application.router.add_get
        add_route(base, self._get_page)
        add_route(f"{base}socket", self._handle_websocket)
        add_route(f"{base}snapshot.png", self._get_snapshot)
        add_route(f"{base}legend.png", self._get_legend)
        application.router.add_static(f"{base}static", _STATIC_DIRECTORY)
        # The access log would contain the token.
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=_POLL_PERIOD_S)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            while not stop.is_set():
                await asyncio.sleep(_POLL_PERIOD_S)
        finally:
            await runner.cleanup()

    @web.middleware
    async def _check_access(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if violation := self._policy.find_violation(request.path, request.headers):
            raise web.HTTPForbidden(text=violation)
        if request.path + "/" == self._policy.base_path:
            raise web.HTTPFound(self._policy.base_path)
        return await handler(request)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def _get_page(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC_DIRECTORY / "index.html")

    async def _get_legend(self, request: web.Request) -> web.Response:
        return web.Response(body=encode_transmission_legend(), content_type="image/png")

    async def _get_snapshot(self, request: web.Request) -> web.Response:
        frame = self._pipeline.latest_frame
        if frame is None or not frame.is_recent:
            raise web.HTTPServiceUnavailable(text="the signal is lost")
        data = await asyncio.to_thread(encode_image, frame.enhanced, ".png")
        return web.Response(body=data, content_type="image/png")

    async def _handle_websocket(self, request: web.Request) -> web.WebSocketResponse:
        websocket = web.WebSocketResponse(
            heartbeat=_HEARTBEAT_S, compress=False, max_msg_size=_MAX_MESSAGE_BYTES
        )
        await websocket.prepare(request)
        client = _Client(websocket)
        self._clients += (client,)
        try:
            with suppress(ConnectionError):
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(client.send_frames(self._pipeline))
                    tasks.create_task(self._send_status(websocket))
                    async for message in websocket:
                        if message.type is WSMsgType.TEXT:
                            tasks.create_task(self._handle_message(client, message.data))
                    raise ConnectionResetError  # cancels the tasks
        finally:
            self._clients = tuple(other for other in self._clients if other is not client)
        return websocket

    async def _send_status(self, websocket: web.WebSocketResponse) -> None:
        controls = self._controls.describe_controls()
        await websocket.send_json({"controls": controls, "timeout_ms": 1e3 * SIGNAL_TIMEOUT_S})
        while True:
            values = self._controls.get_values(self._pipeline.options)
            await websocket.send_json({"status": {**self._get_status(), "values": values}})
            await asyncio.sleep(_STATUS_PERIOD_S)

    async def _handle_message(self, client: _Client, text: str) -> None:
        reply: dict[str, object] = {}
        try:
            match json.loads(text):
                case {"request": time_ms, "split": split} if 0 <= split <= 1:
                    client.record_request(time_ms, split)
                    return
                case {"name": name, "value": value}:
                    reply["name"] = name
                    await self._set_options(self._controls.parse_value(name, value))
                case _:
                    reply["error"] = "expected a request, or a name and a value"
        except Exception as error:  # loading a model can raise any type; the old one stays in use
            reply["error"] = str(error)
        await client.websocket.send_json({"reply": reply})

    async def _set_options(self, overrides: dict[str, object]) -> None:
        if overrides.keys() & ModelOptions.get_specs():
            await asyncio.wrap_future(
                self._model_loader.submit(self._pipeline.set_options, overrides)
            )
        else:  # on this thread, a slider's values are applied in order
            self._pipeline.set_options(overrides)
