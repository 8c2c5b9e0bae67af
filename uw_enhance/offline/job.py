"""The options of the offline commands, `Job` and its `Report`. Both can be pickled.

The command line generates its flags from this module, so importing it must not import NumPy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uw_enhance import options
from uw_enhance.atomic_io import check_output
from uw_enhance.errors import InputError
from uw_enhance.options import declare_option

if TYPE_CHECKING:
    from uw_enhance import Enhancer, Stream
    from uw_enhance.frame import FloatArray

_MAX_LISTED_ITEMS, _FIXED_MATRIX_FRAMES = 100, 64


@dataclass(frozen=True, kw_only=True)
class CommonOptions(
    options.ModelOptions, options.DecodingOptions, options.StreamOptions, options.ScheduleOptions
):
    """The options of every offline command."""

    fixed_correction: bool = declare_option(
        False, "Apply one color matrix, with no grid, to the entire input; for photogrammetry"
    )
    start_s: float = declare_option(
        0.0, "Skip a video or bag until this time from its beginning", limits=(0, math.inf)
    )
    end_s: float = declare_option(
        math.inf, "Stop at this time from the beginning of a video or bag", limits=(0, math.inf)
    )
    overwrite: bool = declare_option(False, "Replace an existing output")
    skip_existing: bool = declare_option(False, "Skip each input whose output exists, to resume")
    quiet: bool = declare_option(False, "Print only errors and warnings")


@dataclass(frozen=True, kw_only=True)
class MapOptions(CommonOptions):
    """The options of the commands that can write maps."""

    maps: bool = declare_option(False, "Also write the transmission and background light maps")


@dataclass(frozen=True, kw_only=True)
class TopicOptions(CommonOptions):
    """The options of the commands that read one camera of a bag."""

    topic: str = declare_option("", "The camera topic, in a bag that has several")


@dataclass(frozen=True, kw_only=True)
class ImagesOptions(MapOptions, TopicOptions):
    """The options of `uw-enhance images`."""

    every: int = declare_option(1, "Write one frame in N of a video or bag", limits=(1, 1_000_000))
    frame_format: str = declare_option(
        "png", "File format of the frames of a video or bag", choices=("png", "jpg", "tif")
    )


@dataclass(frozen=True, kw_only=True)
class VideoOptions(TopicOptions):
    """The options of `uw-enhance video`."""

    side_by_side: bool = declare_option(False, "Show the input to the left of the enhanced video")
    crf: int = declare_option(16, "Constant rate factor; lower is higher quality", limits=(0, 51))
    encoder: str = declare_option(
        "", "FFmpeg encoder, such as libx264, libx265 or h264_nvenc (default: by the input)"
    )
    preset: str = declare_option("", "The encoder's speed preset, such as medium or p5")


@dataclass(frozen=True, kw_only=True)
class BagOptions(MapOptions, options.CameraOptions):
    """The options of `uw-enhance bag`."""

    topics: tuple[str, ...] = declare_option((), "Camera topics to enhance (default: all)")
    replace: bool = declare_option(False, "Write the enhanced images on the cameras' own topics")
    image_format: str = declare_option(
        "same", "Output image format; same is the input's", choices=("same", "raw", "compressed")
    )
    storage: str = declare_option(
        "", "Storage format of a ROS 2 bag (default: the input's)", choices=("", "mcap", "sqlite3")
    )


class OutputExists(Exception):
    """Ends a job whose output is already complete. It is not an error."""


@dataclass(frozen=True)
class Job(BagOptions, ImagesOptions, VideoOptions):
    """One input to enhance. The options, which are keyword-only, have the names of the flags."""

    kind: str  # the command: "bag", "video" or "images"
    input: Path
    output: Path

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start_s >= self.end_s:
            raise InputError(f"--start {self.start_s:g} must be before --end {self.end_s:g}")
        if self.overwrite and self.skip_existing:
            raise InputError("--overwrite and --skip-existing contradict each other: pass one")

    @property
    def has_time_range(self) -> bool:
        return self.start_s > 0 or self.end_s < math.inf

    @property
    def selects_frames(self) -> bool:
        """Whether an option is set that applies only to a video or a bag."""
        return self.has_time_range or self.every > 1 or bool(self.topic)

    def get_time_range_ns(self, origin_ns: int) -> tuple[int, int]:
        """Return `start_s` and `end_s` as 64-bit times, in an input that begins at `origin_ns`."""
        max_ns = (1 << 63) - 1
        start_ns, end_ns = (
            min(origin_ns + round(min(time_s * 1e9, max_ns)), max_ns)
            for time_s in (self.start_s, self.end_s)
        )
        return start_ns, end_ns

    def describe_input(self) -> str:
        """Return the input's path and any time range, for error messages."""
        time_range = f" between {self.start_s:g} s and {self.end_s:g} s".replace("inf s", "its end")
        return f"{self.input}{time_range if self.has_time_range else ''}"

    def check_output(self, output: Path) -> None:
        """Raise an error if the file or directory `output` must not be written.

        Raises:
            OutputExists: It is complete, and `skip_existing` is set.
            InputError: It overlaps the input, or it exists and `overwrite` is not set.
        """
        is_empty = output.is_dir() and not any(output.glob("[!.]*"))
        check_output(output, self.input, self.overwrite or self.skip_existing or is_empty)
        if self.skip_existing and output.exists() and not is_empty:
            raise OutputExists

    def create_enhancer(self) -> "Enhancer":
        """Load the model that this job's `ModelOptions` select."""
        from uw_enhance import Enhancer

        return Enhancer(**self._get_values(options.ModelOptions))

    def create_stream(
        self, enhancer: "Enhancer", fixed_matrix: "FloatArray | None" = None
    ) -> "Stream":
        """Create a stream of `enhancer` with this job's options. The caller must close it."""
        values = self._get_values(options.StreamOptions, options.ScheduleOptions)
        return enhancer.stream(fixed_matrix=fixed_matrix, **values)

    def estimate_fixed_matrix(
        self, enhancer: "Enhancer", topic: str | None = None
    ) -> "FloatArray | None":
        """Return the matrix for `fixed_correction`, from evenly spaced frames; None if it is off.

        `topic` selects the camera of a bag.
        """
        if not self.fixed_correction:
            return None
        from uw_enhance.media.frame_sampler import FrameSampler

        selection = topic, None, self.bit_depth, self.start_s, self.end_s
        frames = FrameSampler(self.input, _FIXED_MATRIX_FRAMES, 1, *selection)
        return enhancer.estimate_matrix(frame.rgb for frame in frames)

    def create_progress_bar(self, total: int | None, unit: str) -> Any:
        """Return a tqdm bar for `total` items named `unit`. It is shown only on a terminal."""
        from tqdm import tqdm

        return tqdm(desc=self.input.name, total=total, unit=unit, disable=self.quiet or None)

    def _get_values(self, *classes: type[options.Options]) -> dict[str, Any]:
        return {name: getattr(self, name) for cls in classes for name in cls.get_specs()}


@dataclass
class Report:
    """The result of a job.

    Attributes:
        frame_count: The number of enhanced frames.
        skipped_count: The number of existing outputs that `skip_existing` skipped.
        elapsed_s: The job's wall-clock time.
        error_count: The number of recoverable errors, such as a corrupt frame.
        errors: The messages of the first 100 recoverable errors.
        warnings: The latest warning for each subject, such as a topic name.
        fatal_error: Why the job wrote no output; None if it wrote one.
    """

    frame_count: int = 0
    skipped_count: int = 0
    elapsed_s: float = 0
    error_count: int = 0
    errors: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    fatal_error: str | None = None

    def add_error(self, text: str) -> None:
        """Record a recoverable error with the message `text`."""
        self.error_count += 1
        if len(self.errors) < _MAX_LISTED_ITEMS:
            self.errors.append(text)

    def add_warnings(self, source: Path, texts: Sequence[str]) -> None:
        """Record the first 100 of `texts` as warnings about `source`."""
        self.warnings |= {text: f"{source}: {text}" for text in texts[:_MAX_LISTED_ITEMS]}

    def add_omissions(self, source: Path, names: Sequence[object]) -> None:
        """Record a warning that the output lacks the parts `names` of `source`, if any."""
        if names:
            text = f"not copied from {source}: {format_names(names, _MAX_LISTED_ITEMS)}"
            self.warnings[text] = text


def format_names(names: Sequence[object], limit: int = 10) -> str:
    """Return the first `limit` of `names`, followed by the number of the others."""
    text = ", ".join(map(str, names[:limit]))
    return f"{text} and {len(names) - limit} more" if len(names) > limit else text
