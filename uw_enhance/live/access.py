"""Who may use the page: the listening socket, the token, and the checks of each request."""

import errno
import secrets
import socket
from collections.abc import Mapping

import psutil

from uw_enhance.errors import InputError
from uw_enhance.live.address import Endpoint, resolve_endpoint
from uw_enhance.live.options import DEFAULT_HOST

_LOOPBACK_NAMES = (DEFAULT_HOST, "localhost")


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket; `port` 0 selects a free one. Raises `InputError`."""
    endpoint = resolve_endpoint(host, port)
    try:
        return socket.create_server(endpoint, family=endpoint.family)
    except OSError as error:
        reason = {
            errno.EADDRINUSE: "the port is in use, so choose another with --port",
            errno.EADDRNOTAVAIL: "--host must be an address of this machine, or 0.0.0.0",
        }.get(error.errno or 0, error.strerror)
        raise InputError(f"cannot serve the page on {endpoint}: {reason}") from error


class AccessPolicy:
    """The rules for a server on `host`. Any but the default host requires a random token.

    Attributes:
        base_path: The path under which everything is served. It contains the token, so every
            relative URL of the page does too, and no cookie is needed.
    """

    def __init__(self, host: str) -> None:
        self._has_token = host != DEFAULT_HOST
        self.base_path = f"/{secrets.token_hex(12)}/" if self._has_token else "/"

    def list_urls(self, endpoint: Endpoint) -> list[str]:
        """Return the page's URL on `endpoint`; for a wildcard address, one for each interface."""
        hosts = [endpoint.host]
        if endpoint.ip.is_unspecified:
            addresses = (item for items in psutil.net_if_addrs().values() for item in items)
            hosts = [item.address for item in addresses if item.family == endpoint.family]
        return [f"http://{Endpoint(host, endpoint.port)}{self.base_path}" for host in hosts]

    def find_violation(self, path: str, headers: Mapping[str, str]) -> str | None:
        """Return why a request for `path` is rejected; None if it is allowed."""
        host, prefix = headers.get("Host", "").lower(), (path + "/")[: len(self.base_path)]
        if not secrets.compare_digest(prefix.encode(errors="replace"), self.base_path.encode()):
            return "the token is missing or wrong: open the URL that uw-enhance printed"
        # With DNS rebinding, another site's name resolves to this machine and is its own origin.
        if not self._has_token and host.partition(":")[0] not in _LOOPBACK_NAMES:
            return f"the Host header must be {' or '.join(_LOOPBACK_NAMES)}"
        origin = headers.get("Origin")
        is_foreign = origin is not None and origin.lower().partition("://")[2] != host
        # An image or a frame on another site sends no Origin. A link to the page is harmless.
        is_link = headers.get("Sec-Fetch-Dest") == "document" and path == self.base_path
        is_embedded = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_link
        return "requests from other origins are rejected" if is_foreign or is_embedded else None
