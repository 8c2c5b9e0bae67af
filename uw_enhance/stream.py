"""`Stream`: scene change detection, inference scheduling and temporal filtering for one camera."""

import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from uw_enhance.correction.change_detection import ChangeDetector, FrameState
from uw_enhance.correction.local_contrast import fold_local_gains
from uw_enhance.correction.parameters import IDENTITY_GRID, Correction
from uw_enhance.correction.sharing import SharedMatrix
from uw_enhance.correction.temporal_filter import TemporalFilter, decay_stale_grid
from uw_enhance.errors import InputError
from uw_enhance.frame import FloatArray, Frame, PixelFormat, is_channel_reversed_view
from uw_enhance.options import StreamOptions
from uw_enhance.runtime.scheduler import InferenceScheduler

if TYPE_CHECKING:
    from uw_enhance.enhancer import Enhancer


@dataclass(frozen=True)
class Result:
    """An enhanced frame. It shares no memory with the input or with other results.

    Attributes:
        image: The enhanced image, with the input's shape, dtype and device.
        transmission: 64×64×3 float32 in [0, 1], covering the frame. It measures haze, not range.
        background_light: 64×64×3 float32 in [0, 1], covering the frame.
        estimated_from_ns: The stamp of the frame that the network processed, in nanoseconds.
    """

    image: Any
    transmission: FloatArray
    background_light: FloatArray
    estimated_from_ns: int = 0

    @property
    def estimated_from(self) -> float:
        """`estimated_from_ns` in seconds."""
        return self.estimated_from_ns / 10**9


class Stream:
    """Enhances the frames of one camera in order, and filters the correction over time.

    Create it with `Enhancer.stream`. Each field of `StreamOptions` is also an attribute, which is
    validated on assignment and applies from the next frame. A scene change or a timestamp
    discontinuity resets the filter. Native resolution is not filtered.

    Attributes:
        fixed_matrix: A 3×4 color matrix to apply to every frame, with no grid; None to estimate it.
    """

    def __init__(
        self,
        enhancer: "Enhancer",
        options: StreamOptions,
        scheduler: InferenceScheduler,
        fixed_matrix: FloatArray | None,
    ) -> None:
        self.enhancer, self.options = enhancer, options
        self._scheduler = scheduler
        self.fixed_matrix = fixed_matrix
        self._matrix: FloatArray | None = None  # the previous frame's, which a hold repeats
        self._sharing_group = [self]
        self._shared_matrix: SharedMatrix | None = None
        self.reset()

    def __getattr__(self, name: str) -> Any:
        return (
            getattr(self.options, name) if name in _OPTION_NAMES else super().__getattribute__(name)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OPTION_NAMES:
            name, value = "options", replace(self.options, **{name: value})
        super().__setattr__(name, value)

    def reset(self) -> None:
        """Discard the state of all previous frames, except for a held matrix."""
        self._detector, self._filter = ChangeDetector(), TemporalFilter()
        self._scheduler.reset()

    def close(self) -> None:
        """Stop the background inference thread, if any. Later frames run inference inline."""
        self._scheduler.close()

    def share_with(self, other: "Stream") -> None:
        """Use one color matrix with `other`, and with every stream that either already shares with.

        A scene point then has the same color in each view.
        """
        if self.enhancer.is_native or other.enhancer.is_native:
            raise InputError("streams can share a correction only at guided resolution")
        group = list(dict.fromkeys(other._sharing_group + self._sharing_group))
        shared_matrix = other._shared_matrix or SharedMatrix()
        for stream in group:
            stream._sharing_group, stream._shared_matrix = group, shared_matrix

    def __call__(self, image: Any, stamp: float) -> Result:
        """Enhance the next frame.

        Args:
            image: H×W×3 RGB or H×W mono, uint8 or uint16: an array, or a tensor if on a GPU.
            stamp: The capture time in seconds, from any origin.
        """
        if not math.isfinite(stamp):
            raise InputError(f"stamp must be a finite time in seconds, not {stamp}")
        seconds, fraction = divmod(float(stamp), 1)
        stamp_ns = int(seconds) * 10**9 + round(fraction * 1e9)
        if not is_channel_reversed_view(image):
            return self.process_frame(Frame.from_array(image), stamp_ns)
        # The kernel swaps the channels at no cost, where a copy would take longer than the kernel.
        stored = Frame.from_array(image[..., ::-1])
        frame = Frame(stored.pixels, replace(stored.pixel_format, bgr=True))
        return self.process_frame(frame, stamp_ns, stored.pixel_format)

    def process_frame(
        self,
        frame: Frame,
        stamp_ns: int,
        pixel_format: PixelFormat | None = None,
        maps_only: bool = False,
        arrival_ns: int | None = None,
    ) -> Result:
        """Enhance the next frame.

        Args:
            frame: The input frame.
            stamp_ns: The capture time in nanoseconds.
            pixel_format: The format of the output; the default is the input's.
            maps_only: Skip the correction kernel. `Result.image` may then be None.
            arrival_ns: The receive time, which drives the filter where stamps do not advance. The
                default is the monotonic clock.
        """
        backend, options = self.enhancer.backend, self.options
        pixel_format = pixel_format or frame.pixel_format
        if self.enhancer.is_native and not options.hold_correction and self.fixed_matrix is None:
            self._matrix = None
            return Result(*backend.predict_native(frame, options.strength, pixel_format), stamp_ns)
        apply_correction = None if maps_only else backend.stage_frame(frame)
        thumbnail = backend.compute_thumbnail(frame)
        arrival_ns = time.monotonic_ns() if arrival_ns is None else arrival_ns
        state = self._detector.update(thumbnail, frame.pixels.shape, stamp_ns, arrival_ns)
        if state.is_scene_change or self._scheduler.is_outdated or not options.smoothing_s:
            self._filter.reset()
        try:
            estimate, source = self._scheduler.get_estimate(
                thumbnail, state, not options.smoothing_s
            )
        except Exception:
            self.reset()
            raise
        correction = self._update_correction(estimate.correction, source, state, options)
        pixels = apply_correction and apply_correction(correction, pixel_format)
        maps = estimate.transmission.copy(), estimate.background_light.copy()
        return Result(pixels, *maps, source.stamp_ns)

    def _update_correction(
        self, correction: Correction, source: FrameState, state: FrameState, options: StreamOptions
    ) -> Correction:
        """Return the correction to apply to the frame of `state`, given that of `source`."""
        if self._scheduler.is_stale(source, state):
            correction = decay_stale_grid(correction, source, state)
        correction = self._filter.update(correction, state, options.smoothing_s)
        if self._shared_matrix:
            correction = self._shared_matrix.resolve_matrix(
                id(self), state.stamp_ns, correction, state.is_scene_change
            )
        if self.fixed_matrix is not None:
            correction = Correction(self.fixed_matrix, IDENTITY_GRID)
        elif options.hold_correction:
            matrix = correction.matrix if self._matrix is None else self._matrix
            correction = Correction(matrix, IDENTITY_GRID)
        self._matrix = correction.matrix
        correction = fold_local_gains(correction, state.cell_means, options.local_contrast)
        return correction.scale(options.strength)


_OPTION_NAMES = frozenset(StreamOptions.get_specs())
