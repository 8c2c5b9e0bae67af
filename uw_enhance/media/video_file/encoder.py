"""The selection and configuration of a video encoder."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import numpy as np
from av.codec.context import Flags
from av.container import OutputContainer

from uw_enhance.errors import InputError
from uw_enhance.media import video
from uw_enhance.media.video_file.containers import MUXING_ERRORS, ContainerType
from uw_enhance.media.video_file.metadata import format_hdr_parameters
from uw_enhance.media.video_file.timestamps import to_fraction

# With their own defaults, these encoders take several times as long as the rest of the job.
_DEFAULT_PRESETS = {"libx264": "superfast", "libx265": "ultrafast", "libvpx-vp9": "5"}
# These accompany the default presets. Enhancement amplifies chroma, which then needs more bits.
_DEFAULT_TUNING = {
    "libx264": ["chroma-qp-offset=-3", "aq-mode=0", "bframes=0"],
    "libx265": [
        *("cbqpoffs=-3", "crqpoffs=-3", "aq-mode=0", "cutree=0", "pbratio=1"),  # for even quality
        *("min-cu-size=32", "rd=1", "psy-rd=0", "max-merge=1", "b-pyramid=0"),  # for speed
    ],
}
_X264_PRESETS = "ultrafast superfast veryfast faster fast medium slow slower veryslow placebo"
# Hardware encoders take the same samples with interleaved chroma. PyAV converts each frame.
_EQUIVALENT_FORMATS = {"yuv420p": "nv12", "yuv420p10le": "p010le"}
_MAX_H264_SIDE = 4096  # the limit of most hardware decoders
_PROJECTION_SIDE_DATA = {"spherical", "stereo_3d"}
_BITS_PER_PIXEL, _REFERENCE_CRF, _CRF_PER_DOUBLING = 0.25, 18, 6


def select_quality_options(
    encoder: av.CodecContext, crf: int, pixel_rate: float | Fraction
) -> dict[str, str]:
    """Return the options for the closest equivalent of `crf` that `encoder` has.

    An encoder with no quality setting gets a bit rate for `pixel_rate` pixels per second.
    """
    names = {option.name for option in encoder.supported_options.private}
    if "crf" in names:
        return {"crf": str(crf)}
    quality = str(max(1, crf))  # 0 would select the encoder's default
    if "cq" in names:  # NVENC
        return {"rc": "vbr", "cq": quality}
    if "qp_i" in names:  # AMF
        return {"rc": "cqp", "qp_i": quality, "qp_p": quality}
    if encoder.name.endswith("_qsv"):
        return {"global_quality": quality}
    scale = _BITS_PER_PIXEL * 2 ** ((_REFERENCE_CRF - crf) / _CRF_PER_DOUBLING)
    return {"b": str(round(scale * pixel_rate))}


@dataclass(frozen=True)
class EncoderSettings:
    """The user's choices. An empty `encoder` or `preset` selects the default."""

    encoder: str
    preset: str
    crf: int


@dataclass(frozen=True)
class EncoderPlan:
    """The configuration of a video stream.

    Attributes:
        settings: The encoder and its quality.
        output: The container.
        first: The first source frame, which provides the color description and HDR metadata.
        source: The source stream, if there is one.
        size: The width and height.
        rate: The frame rate in Hz.
        time_base: The unit of the frames' timestamps in seconds.
        keeps_layout: Whether each pixel stays where the source has it, so that its rotation,
            projection and interlacing still apply.
        is_transposed: Whether the pixels are rotated by a quarter turn.
        planar_format: The pixel format of the frames to encode.
        encoder_format: The encoder's equivalent of `planar_format`.
        uses_template: Whether the stream starts as a copy of `source`.
    """

    settings: EncoderSettings
    output: ContainerType
    first: av.VideoFrame
    source: av.VideoStream | None
    size: tuple[int, int]
    rate: Fraction
    time_base: Fraction
    keeps_layout: bool
    is_transposed: bool
    planar_format: str = ""
    encoder_format: str = ""
    uses_template: bool = False

    @property
    def encoder_name(self) -> str:
        """The selected encoder. By default WebM is VP9, and the rest is H.264 if possible."""
        default = "libx265" if self._needs_hevc() else "libx264"
        return self.settings.encoder or ("libvpx-vp9" if self.output.name == "webm" else default)

    def _needs_hevc(self) -> bool:
        """Return whether the source is HEVC that would lose metadata or not play as H.264."""
        if not self.source or self.source.name != "hevc" or self.output.name == "avi":
            return False
        return (
            (video.get_bit_count(self.first), video.get_subsampling(self.first)) != (8, "420")
            or max(self.size) > _MAX_H264_SIDE
            or bool(self.source.cctx.coded_side_data.keys() & _PROJECTION_SIDE_DATA)
        )

    def add_stream(self, container: OutputContainer) -> av.VideoStream:
        """Add the configured video stream to `container`."""
        first, source = self.first, self.source
        if source and self.uses_template:
            stream = container.add_stream_from_template(source)
            stream.cctx.extradata, stream.cctx.framerate = None, self.rate
            if self.output.has_rotation:  # these containers store the codec's header once
                stream.cctx.flags |= Flags.global_header
        else:
            new_stream = container.add_stream(self.encoder_name, self.rate)
            assert isinstance(new_stream, av.VideoStream)
            stream = new_stream
        encoder = stream.codec_context
        (encoder.width, encoder.height), encoder.pix_fmt = self.size, self.encoder_format
        encoder.time_base, encoder.thread_type = self.time_base, "AUTO"
        encoder.color_range = video.get_color_range(first)
        encoder.colorspace = video.get_color_space(first)
        encoder.color_primaries, encoder.color_trc = first.color_primaries, first.color_trc
        if source and (aspect := source.sample_aspect_ratio):
            encoder.sample_aspect_ratio = to_fraction(aspect) ** (-1 if self.is_transposed else 1)
        if encoder.codec.canonical_name == "hevc" and self.output.is_quicktime:
            encoder.codec_tag = "hvc1"  # required by Apple's players
        if self.output.name == "avi":  # it has no presentation times to reorder frames with
            encoder.max_b_frames = 0
        if self.keeps_layout and (matrix := first.side_data.get("DISPLAYMATRIX")):
            stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
        if source and self.keeps_layout and first.interlaced_frame and encoder.name != "libx265":
            encoder.flags |= Flags.interlaced_dct
            encoder.field_order = source.cctx.field_order
        encoder.bit_rate = 0
        encoder.options = {
            **select_quality_options(encoder, self.settings.crf, math.prod(self.size) * self.rate),
            **self._select_preset(encoder),
            **self._get_library_options(encoder.name),
        }
        encoder.open()  # a container does not open the encoder of a copied stream
        return stream

    def _select_preset(self, encoder: av.VideoCodecContext) -> dict[str, str]:
        name = encoder.name
        if not (preset := self.settings.preset or _DEFAULT_PRESETS.get(name)):
            return {}
        for option in encoder.supported_options.private:
            if option.name in ("preset", "cpu-used"):
                choices = [choice.name for choice in option.choices]
                if name.startswith(("libx264", "libx265")):
                    choices = _X264_PRESETS.split()
                if preset in choices or (not choices and preset.isdigit()):
                    return {option.name: preset}
                expected = ", ".join(choices) or "a number"
                raise InputError(f"--preset cannot be {preset!r} for {name}: expected {expected}")
        raise InputError(f"{name} has no presets: omit --preset")

    def _get_library_options(self, name: str) -> dict[str, str]:
        tuning = [] if self.settings.preset else _DEFAULT_TUNING.get(name, [])
        if name == "libx265":
            if tuning and self.settings.crf <= _REFERENCE_CRF:  # no block edge is visible
                tuning = [*tuning, "no-deblock=1"]
            parameters = format_hdr_parameters(self.first, "master-display", "max-cll")
            return {"x265-params": ":".join(["log-level=none", *tuning, *parameters])}
        if name == "libx264":
            parameters = format_hdr_parameters(self.first, "mastering-display", "cll")
            return {"x264-params": ":".join([*tuning, *parameters])}
        return {"row-mt": "1"} if name == "libvpx-vp9" else {}


def _list_planar_formats(plan: EncoderPlan) -> list[str]:
    """Return the pixel formats that can have the size of `plan`, closest to the source's first."""
    width, height = plan.size
    subsamplings = [video.get_subsampling(plan.first), "420", "422", "444"]
    if width % 2 or height % 2:
        subsamplings = ["444"]
    bit_counts = video.get_bit_count(plan.first), 8, 10
    names = (video.name_planar_format(item, bits) for bits in bit_counts for item in subsamplings)
    return list(dict.fromkeys(names))


def _needs_template(plan: EncoderPlan) -> bool:
    """Return whether the source has a projection, which only a copy of its stream can keep."""
    if not plan.source or not plan.keeps_layout:
        return False
    side_data = plan.source.cctx.coded_side_data.keys()
    same_encoder = {"h264": "libx264", "hevc": "libx265"}.get(plan.source.name)
    is_compatible = same_encoder == plan.encoder_name and "dovi_conf" not in side_data
    return is_compatible and bool(side_data & _PROJECTION_SIDE_DATA)


def _list_candidates(plan: EncoderPlan, codec: av.Codec) -> Iterator[EncoderPlan]:
    """Yield complete variants of `plan` for the encoder `codec`, closest to the source first."""
    supported = {item.name for item in codec.video_formats or ()}
    for index, planar_format in enumerate(_list_planar_formats(plan)):
        for encoder_format in (planar_format, _EQUIVALENT_FORMATS.get(planar_format)):
            if encoder_format and (encoder_format in supported or not supported):
                candidate = replace(
                    plan, planar_format=planar_format, encoder_format=encoder_format
                )
                if index == 0 and _needs_template(plan):
                    yield replace(candidate, uses_template=True)
                yield candidate
                yield replace(candidate, time_base=1 / plan.rate)  # MPEG-2 counts only frames


def _encode_trial(plan: EncoderPlan) -> None:
    """Raise one of `MUXING_ERRORS` unless a frame that `plan` encodes can be decoded again."""
    file, frame = io.BytesIO(), av.VideoFrame.solid(*plan.size, format=plan.planar_format)
    frame.pts, frame.time_base = 0, plan.time_base
    with plan.output.write_trial(file) as container:
        stream = plan.add_stream(container)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with plan.output.read_trial(file) as result:
        if not any(item.codec_context for item in result.streams.video):
            raise ValueError("the container cannot identify this codec")


def complete_plan(plan: EncoderPlan) -> EncoderPlan:
    """Return `plan` with the best pixel format and time base that its encoder and muxer accept.

    Raises:
        InputError: The encoder or preset is unknown, or no pixel format works.
    """
    name, reason = plan.encoder_name, "it accepts no planar YUV format for this size"
    try:
        codec = av.Codec(name, "w")
    except ValueError as error:
        raise InputError(f"PyAV's FFmpeg has no encoder named {name!r}") from error
    if codec.type != "video":
        raise InputError(f"{name} is not a video encoder")
    for candidate in _list_candidates(plan, codec):
        try:
            _encode_trial(candidate)
            return candidate
        except InputError:
            raise
        except MUXING_ERRORS as error:
            reason = str(getattr(error, "strerror", error))
    if name.endswith(("_nvenc", "_qsv", "_amf", "_v4l2m2m", "_vaapi")):
        reason += "; a hardware encoder needs its device and driver"
    size = "×".join(map(str, plan.size))
    raise InputError(f"{name} cannot write {size} video to {plan.output.suffix}: {reason}")
