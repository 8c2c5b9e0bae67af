"""A video file, played in real time."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from uw_enhance.live.decoders import PassthroughDecoder
from uw_enhance.live.source import Packet, Source
from uw_enhance.live.status import Status
from uw_enhance.media.encodings import UnsupportedFormatError
from uw_enhance.media.video_file.reader import VideoReader

_MAX_LAG_S = 0.1  # a longer delay shifts the schedule, so that no burst of frames follows it


class FileSource(Source):
    """Plays the video at `path` in a loop."""

    def __init__(self, path: Path, status: Status) -> None:
        super().__init__(str(path), status)
        self._path = path
        VideoReader(path).close()

    def read_packets(self, stop: threading.Event) -> Generator[Packet]:
        while not stop.is_set():
            with closing(VideoReader(self._path, self._report_corruption)) as reader:
                yield from self._play_frames(reader, stop)

    def close(self) -> None:
        """Do nothing: the file is open only in `read_packets`."""

    def _play_frames(self, reader: VideoReader, stop: threading.Event) -> Iterator[Packet]:
        origin_s = None
        for time_s, frame in reader.read_frames():
            now_s = time.monotonic()
            origin_s = max(origin_s or now_s - time_s, now_s - time_s - _MAX_LAG_S)
            if stop.wait(origin_s + time_s - now_s):
                return
            yield Packet(PassthroughDecoder(), frame, time.monotonic())
        if origin_s is None:
            raise UnsupportedFormatError(f"{self.name} has no frame that can be decoded")
        stop.wait(float(1 / reader.rate))

    def _report_corruption(self, text: str) -> None:
        self._status.report_warning("corrupt", text)
