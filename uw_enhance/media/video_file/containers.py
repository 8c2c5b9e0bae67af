"""The output containers, and trial writes that show what each can store."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer

# PyAV raises ValueError for a combination that it rejects before FFmpeg does.
MUXING_ERRORS = (av.FFmpegError, ValueError)
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".mp4", ".m4v"), "mp4"),
    **dict.fromkeys((".ts", ".mts", ".m2ts"), "mpegts"),
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
}


class ContainerType:
    """The container that the suffix of `path` selects. `name` is FFmpeg's name for it."""

    def __init__(self, path: Path) -> None:
        self.suffix = path.suffix.lower()
        self.name = _FORMATS_BY_SUFFIX[self.suffix]
        self.is_quicktime = self.name in ("mp4", "mov")
        self.has_rotation = self.is_quicktime or self.name == "matroska"

    def open_output(self, file: str | io.BytesIO, has_custom_tags: bool = False) -> OutputContainer:
        options = {"mpegts_m2ts_mode": "1"} if self.suffix == ".m2ts" else {}
        if self.is_quicktime:
            options["strict"] = "unofficial"  # allows the 360° and stereo boxes
            if has_custom_tags:
                options["movflags"] = "use_metadata_tags"
        return av.open(file, "w", self.name, container_options=options)

    @contextmanager
    def write_trial(self, file: io.BytesIO) -> Iterator[OutputContainer]:
        """Provide a container that writes to `file`, and finalize it."""
        container = self.open_output(file)
        try:
            yield container
            container.start_encoding()
            container.close()
        finally:
            with suppress(*MUXING_ERRORS):
                container.close()

    def read_trial(self, file: io.BytesIO) -> InputContainer:
        return av.open(io.BytesIO(file.getvalue()), "r", self.name)
