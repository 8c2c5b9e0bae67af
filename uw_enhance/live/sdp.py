"""The fields of an SDP file (RFC 8866) that describe its first video stream."""

import base64
import re
from pathlib import Path
from typing import NamedTuple

from uw_enhance.errors import InputError
from uw_enhance.live.address import Endpoint, resolve_endpoint
from uw_enhance.live.rtp import START_CODE

_MAX_BYTES = 1 << 16
_CODECS = {"H264": "h264", "H265": "hevc", "MP2T": None}  # a transport stream names its own


class SessionDescription(NamedTuple):
    """Where a stream arrives and, if known, its codec and its Annex B parameter sets."""

    endpoint: Endpoint
    codec: str | None = None
    parameter_sets: bytes = b""


def read_sdp(path: Path) -> SessionDescription:
    """Read the SDP file `path`. Raises `InputError` if it has no supported video stream."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is too large to be an SDP file: the limit is 64 KiB")
    text = "\n".join(map(str.strip, path.read_text("utf-8-sig", "replace").splitlines()))
    session, *sections = re.split(r"^(?=m=)", text, flags=re.MULTILINE)
    video = next((section for section in sections if section.startswith("m=video")), "")
    media = re.match(r"m=video\s+(\d{1,5})\S*\s+RTP/AVPF?\s+(\d+)", video)
    if not media or not 0 < int(media[1]) < 1 << 16:
        raise InputError(f"{path} has no line 'm=video PORT RTP/AVP TYPE' with a valid port")
    if not (connection := re.search(r"^c=IN\s+IP[46]\s+([^/\s]+)", video + "\n" + session, re.M)):
        raise InputError(f"{path} has no line 'c=IN IP4 ADDRESS'")
    mapping = re.search(rf"^a=rtpmap:\s*{media[2]}\s+([\w-]+)", video, re.MULTILINE)
    if mapping and mapping[1].upper() not in _CODECS:
        raise InputError(f"{path} has the unsupported codec {mapping[1]}: expected H264 or H265")
    try:
        parameter_sets = b"".join(
            START_CODE + base64.b64decode(item + "==")
            for name in ("vps", "sps", "pps", "parameter-sets")
            for items in re.findall(rf'sprop-{name}="?([\w+/=,]+)', video)
            for item in items.split(",")
        )
    except ValueError as error:
        raise InputError(f"{path} has a sprop parameter that is not base64") from error
    codec = _CODECS[mapping[1].upper()] if mapping else None
    return SessionDescription(resolve_endpoint(connection[1], int(media[1])), codec, parameter_sets)
