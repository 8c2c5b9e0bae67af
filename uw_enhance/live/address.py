"""Parsing, resolution and redaction of addresses. This module imports only the standard library."""

import ipaddress
import re
import socket
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from uw_enhance.errors import InputError

# A password may contain any character, so it extends to the last "@".
_USER_INFO = re.compile(r"(://|^(?!.*://)(?=[^/]*:)).*@", re.DOTALL)
# Some cameras take the password in the query or in the path.
_SECRET_SUFFIX = re.compile(r"(://[^?]*?(?:\?|(?:pass\w*|pwd|token|key)=)).*", re.I | re.DOTALL)
_HOST_AND_PATH = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:\d+)?[/?]")


def redact_url(url: str) -> str:
    """Return `url` without its user name, password and query, for any text that a user sees."""
    if match := _SECRET_SUFFIX.search(url):
        # An "@" after this point is in a secret suffix, or ends a password. Neither can be shown.
        if "@" in url[match.end(1) :]:
            return url[: match.start()] + "://***"
        url = url[: match.end(1)] + "***"
    return _USER_INFO.sub(r"\1***@", url)


def quote_credentials(url: str) -> str:
    """Return `url` with percent-encoded credentials, so that no part of them is read as a host."""
    scheme, _, remainder = url.partition("://")
    credentials, separator, location = remainder.rpartition("@")
    if not separator or _HOST_AND_PATH.match(remainder):
        return url
    return f"{scheme}://{quote(credentials, safe=':%')}@{location}"


class Endpoint(NamedTuple):
    """A numeric IP address and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        return ipaddress.ip_address(self.host)


def resolve_endpoint(host: str, port: int) -> Endpoint:
    """Resolve `host`, preferably to an IPv4 address. Raises `InputError` if it is unknown."""
    try:
        results = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot resolve the host name {redact_url(host)!r}") from error
    return Endpoint(str(min(results, key=lambda result: result[0])[4][0]), port)


def parse_udp_url(url: str, default_host: str = "") -> Endpoint:
    """Return the endpoint of `SCHEME://HOST:PORT`. Raises `InputError` for any other form."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or default_host, parts.port
    except ValueError:
        host, port = "", None
    if not host or not port or parts.username or parts.query or parts.path.strip("/"):
        expected = f"{url.partition(':')[0]}://HOST:PORT, with a port from 1 to 65535"
        raise InputError(f"{redact_url(url)} is not a valid address: expected {expected}")
    return resolve_endpoint(host, port)
