"""The type, default, range and description of each option, declared once.

The Python API, the command line and the ROS parameters derive from these declarations. An
interface adds its own options by subclassing. This module imports only the standard library.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Self

from uw_enhance.errors import InputError


@dataclass(frozen=True)
class OptionSpec:
    """The declaration of one option.

    Attributes:
        default: The default value. Its type is the option's type.
        description: One sentence for help texts and parameter descriptors.
        limits: The inclusive range of a numeric option.
        excluded: The integers within `limits` that are invalid.
        choices: The valid values of a string option.
        constraint: The valid values as text, where `limits` and `choices` do not apply.
        is_live: Whether the option can change while frames are being processed.
    """

    default: Any
    description: str
    limits: tuple[float, float] | None = None
    excluded: range = range(0)
    choices: tuple[str, ...] = ()
    constraint: str = ""
    is_live: bool = True

    @property
    def range_text(self) -> str:
        """The valid values, for help texts and error messages."""
        if self.limits and not self.constraint:
            return f"{self.limits[0]:g} to {self.limits[1]:g}"
        return self.constraint or ", ".join(self.choices) or "true, false"

    def validate_value(self, name: str, value: Any) -> Any:
        """Return `value` in the option's type. 1 is accepted for 1.0, and 90.0 for 90.

        Raises:
            InputError: `value` has another type or is out of range. The message contains `name`.
        """
        value_type = type(self.default)
        if self.limits:
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            is_valid = is_number and self.limits[0] <= value <= self.limits[1]
            is_valid = is_valid and value_type(value) == value and value not in self.excluded
        elif value_type is tuple:
            is_valid = isinstance(value, list | tuple) and all(type(item) is str for item in value)
            is_valid = is_valid and len(value) == len(set(value)) >= len(self.default)
        else:
            is_valid = type(value) is value_type and (not self.choices or value in self.choices)
        if not is_valid:
            prefix = "an integer, " if value_type is int else ""
            raise InputError(f"{name} cannot be {value!r}: expected {prefix}{self.range_text}")
        return value_type(value)


def declare_option[Value](default: Value, description: str, **attributes: Any) -> Value:
    """Return a dataclass field for an `Options` subclass. The arguments are `OptionSpec`'s."""
    spec = OptionSpec(default, description, **attributes)
    return field(default=default, metadata={"spec": spec})


@dataclass(frozen=True, kw_only=True)
class Options:
    """An immutable set of options. Construction validates each value, and raises `InputError`."""

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            object.__setattr__(self, name, spec.validate_value(name, getattr(self, name)))

    @classmethod
    @functools.cache
    def get_specs(cls) -> dict[str, OptionSpec]:
        """Return the declaration of each option by name. The caller must not modify it."""
        return {item.name: item.metadata["spec"] for item in fields(cls) if item.metadata}

    def apply_overrides(self, overrides: Mapping[str, object]) -> Self:
        """Return a validated copy with `overrides` applied. Undeclared names are ignored."""
        return replace(self, **{key: overrides[key] for key in self.get_specs() & overrides.keys()})


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """The options of `Enhancer`."""

    model: str = declare_option(
        "lite",
        "Bundled model or weights file",
        constraint="lite, lite_open, metaue, mtur, or a weights file",
    )
    device: str = declare_option(
        "auto",
        "Inference device; auto selects a GPU that passes a self-test, else the CPU",
        constraint="auto, cpu, cuda, cuda:N",
    )
    resolution: str = declare_option(
        "guided",
        "Network input: a thumbnail (guided), or the full frame (native; metaue and mtur)",
        choices=("guided", "native"),
    )
    threads: int = declare_option(
        0, "CPU threads per frame; 0 is the core count, up to four", limits=(0, 256), is_live=False
    )


@dataclass(frozen=True, kw_only=True)
class CorrectionOptions(Options):
    """The options that apply to a single image as well as to a stream."""

    strength: float = declare_option(
        1.0, "Fraction of the correction to apply; 0 is exact passthrough", limits=(0, 1)
    )
    local_contrast: float = declare_option(
        1.0, "Scale of lite's local contrast and shadow recovery; 0 disables both", limits=(0, 2)
    )


@dataclass(frozen=True, kw_only=True)
class StreamOptions(CorrectionOptions):
    """The options of `Stream`."""

    smoothing_s: float = declare_option(
        1.5, "Mean delay of the temporal filter in seconds; 0 disables it", limits=(0, 3600)
    )
    hold_correction: bool = declare_option(
        False, "Freeze the current color matrix, and apply it with no grid"
    )


@dataclass(frozen=True, kw_only=True)
class ScheduleOptions(Options):
    """The inference schedule of a `Stream`."""

    estimate_every: int = declare_option(
        0,
        "Run the network on one frame in N, and on each scene change; 0 is about 10 Hz for lite",
        limits=(0, 100_000),
        is_live=False,
    )


@dataclass(frozen=True, kw_only=True)
class DecodingOptions(Options):
    """The options of every reader of camera data."""

    bit_depth: int = declare_option(
        0,
        "Number of significant low bits in 16-bit input; 0 detects it",
        limits=(0, 16),
        excluded=range(1, 9),
        constraint="0, or 9 to 16",
    )


@dataclass(frozen=True, kw_only=True)
class CameraOptions(DecodingOptions, StreamOptions):
    """The options of the camera pipeline that the node and the bag job both expose."""

    jpeg_quality: int = declare_option(
        90, "JPEG quality of enhanced/image/compressed", limits=(1, 100)
    )
    share_correction: bool = declare_option(
        False, "Apply one color matrix to all cameras, for stereo", is_live=False
    )


@dataclass(frozen=True, kw_only=True)
class PipelineOptions(CameraOptions):
    """The options of `CameraPipeline`. Only the node exposes those that are declared here."""

    output_encoding: str = declare_option(
        "auto",
        "Encoding of color output; auto is bgr8 for BGR input and rgb8 otherwise",
        choices=("auto", "rgb8", "bgr8"),
    )
    preview_quality: int = declare_option(50, "JPEG quality of the preview", limits=(1, 100))
    preview_width: int = declare_option(480, "Maximum preview width in pixels", limits=(16, 4096))
    video_bit_rate_kbps: int = declare_option(
        2000, "Maximum bit rate of the video topics in kbit/s", limits=(50, 100_000)
    )
    video_width: int = declare_option(1280, "Maximum video width in pixels", limits=(16, 4096))


@dataclass(frozen=True, kw_only=True)
class NodeOptions(PipelineOptions, ScheduleOptions, ModelOptions):
    """Each field, inherited or not, is a ROS parameter and a launch argument."""

    preview_rate_hz: float = declare_option(5.0, "Maximum preview frame rate", limits=(0.1, 120))
    cameras: tuple[str, ...] = declare_option(
        ("",),
        "Namespace of each camera; an empty string is the node's namespace",
        constraint="a list of distinct names",
        is_live=False,
    )
    transport: str = declare_option(
        "auto",
        "Input topic to subscribe to; auto is the first of the others that is published",
        choices=("auto", "raw", "compressed", "ffmpeg", "foxglove"),
        is_live=False,
    )
    autostart: bool = declare_option(True, "Configure and activate at start-up", is_live=False)
