"""The options of `uw-enhance live`. This module imports only the standard library."""

from dataclasses import dataclass

from uw_enhance.options import DecodingOptions, ModelOptions, StreamOptions, declare_option

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000


@dataclass(frozen=True, kw_only=True)
class OutputOptions(StreamOptions):
    """The options of `Stream`, followed by those of the page's images and of the encoded video."""

    preview_width: int = declare_option(
        1920, "Maximum width of the page's images in pixels", limits=(16, 4096)
    )
    preview_quality: int = declare_option(80, "JPEG quality of the page's images", limits=(1, 100))
    video_bit_rate_kbps: int = declare_option(
        10_000, "Maximum bit rate of the output and the recording in kbit/s", limits=(50, 100_000)
    )


@dataclass(frozen=True, kw_only=True)
class LiveOptions(DecodingOptions, ModelOptions, OutputOptions):
    """Each field, inherited or not, is a flag. Each live one is also a control on the page."""
