"""Synchronization of `camera_info` with the output frames."""

import copy
from collections import deque

from uw_enhance.camera.output_messages import RosMessage

_HISTORY_LENGTH = 64  # messages and stamps that are kept for a late match


class CameraInfoSynchronizer:
    """Provides one `CameraInfo` per output frame, with that frame's stamp, in the frames' order.

    Most drivers publish one with each frame, just before or after it. A frame waits for its own,
    at most until the next frame, only if each of the two previous frames had one. Otherwise the
    latest one is copied with the frame's stamp.
    """

    def __init__(self) -> None:
        self._infos: deque[RosMessage] = deque(maxlen=_HISTORY_LENGTH)
        self._pending_stamps: deque[RosMessage] = deque(maxlen=_HISTORY_LENGTH)
        self._previous_stamps: deque[RosMessage] = deque(maxlen=2)

    def match_frame(self, header: RosMessage) -> list[RosMessage]:
        """Return the messages that are due once the frame with `header` has been output."""
        results, previous_stamps = self.flush(), [*self._previous_stamps]
        self._pending_stamps.append(header.stamp)
        self._previous_stamps.append(header.stamp)
        is_paired = previous_stamps and all(map(self._find_info, previous_stamps))
        return (
            results if is_paired and not self._find_info(header.stamp) else results + self.flush()
        )

    def match_info(self, info: RosMessage) -> list[RosMessage]:
        """Store `info`, and return the messages for the frames that were waiting for it."""
        self._infos.append(info)
        is_awaited = len(self._infos) == 1 or info.header.stamp in self._pending_stamps
        return self.flush() if is_awaited else []

    def flush(self) -> list[RosMessage]:
        """Return a message for each waiting frame, unless no `CameraInfo` has arrived yet."""
        results = []
        while self._infos and self._pending_stamps:
            stamp = self._pending_stamps.popleft()
            info = copy.copy(self._find_info(stamp) or self._infos[-1])
            info.header = copy.copy(info.header)
            info.header.stamp = stamp
            results.append(info)
        return results

    def _find_info(self, stamp: RosMessage) -> RosMessage | None:
        return next((info for info in reversed(self._infos) if info.header.stamp == stamp), None)
