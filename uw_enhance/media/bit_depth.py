"""Detection of the number of significant bits in 16-bit pixels."""

import math

import numpy as np

from uw_enhance.frame import ImageArray
from uw_enhance.options import DecodingOptions

# 14 is absent: a 16-bit frame that is two stops underexposed is more common than 14-bit data.
_CANDIDATE_BITS = (10, 12, 16)
_SAMPLES_PER_SIDE = 128
_MIN_OUTLIER_COUNT, _OUTLIER_FRACTION = 16, 0.001  # a demosaiced hot pixel covers 9 pixels
_STEP_TOLERANCE = 0.1  # of a drop in the mean, relative to the ratio of two bit depths' ranges
_MIN_CORRELATION = 0.5  # between neighboring samples: about 0 for noise, and near 1 for a scene
LOWERING_FRAME_COUNT = 900  # consecutive frames that fit a lower bit depth, before it is used


class BitDepthDetector:
    """Provides the bit depth of each frame of one camera, or of one image directory, in order.

    Automatic detection selects the lowest of 10, 12 and 16 bits that holds all values except hot
    pixels. It raises the bit depth immediately. Dark frames also fit a lower bit depth, so it is
    lowered only on evidence that the camera was reconfigured:

    - the frame's shape or dtype changes;
    - highlights clip at exactly the maximum of the lower bit depth;
    - the mean drops by the ratio of the two ranges from one frame to the next;
    - `LOWERING_FRAME_COUNT` consecutive frames fit it and show a scene, as opposed to noise.

    Args:
        bit_depth: 0 for automatic detection, or the number of significant low bits, 9 to 16.

    Attributes:
        warning: Why the frames so far contradict an explicit `bit_depth`; None if they do not.

    Raises:
        InputError: `bit_depth` is out of range.
    """

    def __init__(self, bit_depth: int = 0) -> None:
        self.bit_depth = DecodingOptions(bit_depth=bit_depth).bit_depth
        self.warning: str | None = None
        self._shape: tuple[int, ...] = ()
        self._bits = self._lower_frame_count = self._max_peak = 0
        self._previous_mean = 0.0

    def detect_bits(self, pixels: ImageArray) -> int:
        """Return `PixelFormat.bits` for the next H×W or H×W×C `pixels`: 8 if they are uint8."""
        if pixels.itemsize == 1:
            self._shape, self.warning = (), None
            return 8
        if pixels.shape != self._shape:
            self._shape, self._bits, self._max_peak = pixels.shape, 0, 0
        stride = max(1, min(pixels.shape[:2]) // _SAMPLES_PER_SIDE)
        # NumPy reduces whole planes ten times faster than interleaved channels.
        samples = np.atleast_3d(pixels[::stride, ::stride]).transpose(2, 0, 1)[:3].copy().max(0)
        outlier_count = max(_MIN_OUTLIER_COUNT, int(samples.size * _OUTLIER_FRACTION))
        rank = samples.size - 1 - min(outlier_count, samples.size // 4)
        peak = int(np.partition(samples, rank, axis=None)[rank])
        if self.bit_depth:
            self._max_peak = max(self._max_peak, peak)
            self.warning = _describe_mismatch(self._max_peak, self.bit_depth)
            return self.bit_depth
        self._update_bits(np.minimum(samples, peak), peak)
        return self._bits

    def _update_bits(self, samples: ImageArray, peak: int) -> None:
        bits = 16 if _is_left_aligned(samples) else _get_required_bits(peak)
        previous_mean, self._previous_mean = self._previous_mean, float(samples.mean())
        if bits < self._bits:
            self._lower_frame_count = self._lower_frame_count + 1 if _has_scene(samples) else 0
            if peak != (1 << bits) - 1 and self._lower_frame_count < LOWERING_FRAME_COUNT:
                bits = self._match_step(previous_mean, bits)
                if bits == self._bits:
                    return
        self._bits, self._lower_frame_count = bits, 0

    def _match_step(self, previous_mean: float, min_bits: int) -> int:
        """Return the bit depth at which this frame is as bright as the last, else the current."""
        for bits in _CANDIDATE_BITS:
            scaled_mean = self._previous_mean * 2 ** (self._bits - bits)
            is_match = math.isclose(scaled_mean, previous_mean, rel_tol=_STEP_TOLERANCE)
            if min_bits <= bits < self._bits and previous_mean and is_match:
                return bits
        return self._bits


def _get_required_bits(peak: int) -> int:
    return next(bits for bits in _CANDIDATE_BITS if peak < 1 << bits)


def _is_left_aligned(samples: ImageArray) -> bool:
    """Return whether `samples` were scaled to 16 bits by a shift of 6 or more, or by 257."""
    if samples.min() == samples.max():
        return False
    return not (samples & 63).any() or np.array_equal(samples >> 8, samples & 255)


def _has_scene(samples: ImageArray) -> bool:
    """Return whether neighboring `samples` correlate, which a dark frame's noise does not."""
    values = samples.ravel() - samples.mean()
    return bool(values[1:] @ values[:-1] > _MIN_CORRELATION * (values @ values))


def _describe_mismatch(peak: int, bit_depth: int) -> str | None:
    if peak >= 1 << bit_depth:
        return f"values reach {peak}, which exceeds {bit_depth} bits: raise bit_depth (--bit-depth)"
    if bit_depth == 16 and peak and (likely_bits := _get_required_bits(peak)) < 16:
        return (
            f"16-bit values reach only {peak}, so the camera probably sends {likely_bits} bits "
            f"in 16 and the image is too dark: set bit_depth (--bit-depth) to {likely_bits}"
        )
    return None
