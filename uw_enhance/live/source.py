"""The interface of every input. This module does not import PyAV.

A source reads packets on one thread, and the pipeline decodes them on another. A slow decoder
therefore cannot overflow a socket's buffer, and the age of every frame is known.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from enum import Flag
from typing import Any, NamedTuple, Protocol

from uw_enhance.frame import Frame
from uw_enhance.live.status import Status
from uw_enhance.media.bit_depth import BitDepthDetector


class Gap(Flag):
    """What is missing before or in a packet."""

    NONE = 0
    LOSS = 1  # data, which may be a part of the packet itself
    RESTART = 2  # continuity: the previous frames are old or of another stream


class InputFrame(NamedTuple):
    """A decoded frame, of which the pixels are converted only if it is not dropped.

    Attributes:
        decode_pixels: Returns the pixels. It may raise `InputError`.
        arrival_s: The monotonic time at which the frame's data arrived.
        is_damaged: Whether the decoder concealed missing data, in it or in a reference frame.
    """

    decode_pixels: Callable[[BitDepthDetector], Frame]
    arrival_s: float
    is_damaged: bool = False


class Decoder(Protocol):
    """Decodes the packets of one stream, in order."""

    @property
    def is_waiting_for_keyframe(self) -> bool: ...

    def decode_packet(self, packet: "Packet") -> list[InputFrame]:
        """Return the frames that `packet` completes. Raises `InputError` if it is corrupt."""


class Packet(NamedTuple):
    """The `data` of one frame, in the form that `decoder` takes, and its monotonic arrival time."""

    decoder: Decoder
    data: Any
    arrival_s: float
    gap: Gap = Gap.NONE


class Source(ABC):
    """An input. Its constructor raises `InputError` if the input cannot be opened.

    Attributes:
        name: The input's address, without a password.
    """

    def __init__(self, name: str, status: Status) -> None:
        self.name, self._status = name, status

    @abstractmethod
    def read_packets(self, stop: threading.Event) -> Generator[Packet]:
        """Yield packets until the stream ends or `stop` is set. The next call reconnects.

        Raises:
            UnsupportedFormatError: The stream's codec cannot be decoded.
            InputError: The stream is lost.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the input. No call of `read_packets` may be in progress."""
