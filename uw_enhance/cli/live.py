"""`uw-enhance live`."""

import argparse
import functools
import importlib.util
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from uw_enhance.cli import parsing
from uw_enhance.errors import InputError
from uw_enhance.live.options import DEFAULT_HOST, DEFAULT_PORT, LiveOptions

if TYPE_CHECKING:
    from uw_enhance.live.source import Source
    from uw_enhance.live.status import Status

_ROS_PREFIX = "ros:"


def register_verbs(verbs: parsing.Verbs) -> None:
    """Add the `live` verb to `verbs`."""
    summary = "Show a video stream enhanced in a browser, and forward or record it"
    parser = parsing.add_verb(verbs, "live", summary, _run_live)
    add = parser.add_argument
    add(
        "input",
        metavar="INPUT",
        help="udp://ADDRESS:PORT (RTP or MPEG-TS), an rtsp:// URL, ros:TOPIC, an SDP file, "
        "a V4L2 device or a video file",
    )
    add("--output", metavar="URL", help="Send H.264 to rtp://HOST:PORT, or udp:// for MPEG-TS")
    add("--record", type=Path, metavar="FILE", help="Record to a new .mp4, .mov, .mkv or .ts file")
    add(
        "--host",
        default=DEFAULT_HOST,
        help="Address of the page; any other requires the printed token (default: %(default)s)",
    )
    add(
        "--port",
        type=parsing.build_range_parser(int, 0, 65535),
        default=DEFAULT_PORT,
        help="Port of the page; 0 selects a free one (default: %(default)s)",
    )
    parsing.add_options(parser, *LiveOptions.get_specs(), options=LiveOptions)


def _open_source(address: str, status: "Status") -> "Source":
    if not address.startswith(_ROS_PREFIX):
        from uw_enhance.live.session import open_source

        return open_source(address, status)
    from uw_enhance.ros.messages import initialize_ros

    initialize_ros()
    from uw_enhance.ros.topic_source import TopicSource

    return TopicSource(address.removeprefix(_ROS_PREFIX), status)


def _print_message(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the video
        print(f"uw-enhance: {text}", file=sys.stderr, flush=True)


def _run_live(arguments: argparse.Namespace) -> int:
    if missing := [name for name in ("aiohttp", "av") if not importlib.util.find_spec(name)]:
        raise InputError(
            f"{missing[0]} is not installed: install the 'live' extra, "
            "with pip install '.[live]' in the project's directory"
        )
    from uw_enhance.live.session import Session

    session = Session(
        functools.partial(_open_source, arguments.input),
        LiveOptions().apply_overrides(vars(arguments)),
        _print_message,
        host=arguments.host,
        port=arguments.port,
        output=arguments.output,
        record=arguments.record,
    )
    with closing(session), suppress(KeyboardInterrupt):
        print(*(f"Open {url}" for url in session.urls), sep="\n", flush=True)
        session.wait_for_error()
    return 0
