"""The current faults of a session, for the page and for the terminal."""

import math
import threading
import time
from collections.abc import Callable

# A frame that arrived longer ago than this is not shown as live, on the page or in the output.
SIGNAL_TIMEOUT_S = 0.75
_WARNING_DURATION_S, _LOG_PERIOD_S = 2.0, 30.0


class Status:
    """Collects messages from any thread, and passes each new one to `log`.

    Attributes:
        input_message: Why no frames arrive; empty while they do.
    """

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log, self._lock = log, threading.Lock()
        self.input_message = self._frame_description = ""
        self._logged_input_messages: set[str] = set()  # since the last frame
        self._warnings: dict[str, tuple[float, str]] = {}  # kind -> expiry time, text

    def report_no_input(self, text: str, is_logged: bool = True) -> None:
        """Record `text` as the reason that no frames arrive."""
        with self._lock:
            self.input_message = text
            if is_logged and text not in self._logged_input_messages:
                self._logged_input_messages.add(text)
                self._log(text)

    def report_frame(self, description: str) -> None:
        """Record a frame. Log `description` if it has changed, or if a logged fault has ended."""
        with self._lock:
            if description != self._frame_description or self._logged_input_messages:
                self._log(description)
            self.input_message, self._frame_description = "", description
            self._logged_input_messages.clear()

    def report_warning(self, kind: str, text: str, is_permanent: bool = False) -> None:
        """Show `text` for two seconds, or permanently. A recurring `kind` is logged only once."""
        now_s = time.monotonic()
        with self._lock:
            if kind not in self._warnings or now_s > self._warnings[kind][0] + _LOG_PERIOD_S:
                self._log(text)
            self._warnings[kind] = math.inf if is_permanent else now_s + _WARNING_DURATION_S, text

    def list_warnings(self) -> list[str]:
        """Return the warnings that have not expired."""
        now_s = time.monotonic()
        with self._lock:
            return [text for expiry_s, text in self._warnings.values() if expiry_s > now_s]
