import numpy as np
import pytest

from uw_enhance import InputError
from uw_enhance.media.bit_depth import LOWERING_FRAME_COUNT, BitDepthDetector


def expose(scene, bits, gain=1.0):
    """Return `scene` as a sensor with `bits` bits records it, with noise in the lowest bits."""
    noise = np.random.default_rng(0).integers(0, 4, scene.shape)
    values = scene / scene.max() * gain * 0.9 * 2**bits + noise
    return values.clip(max=2**bits - 1).astype(np.uint16)


def detect_all(frames, bit_depth=0):
    return list(map(BitDepthDetector(bit_depth).detect_bits, frames))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_bit_depth_is_detected_despite_hot_pixels_and_dark_frames(bits, scene):
    frames = [expose(scene, bits, gain) for gain in (1, 0.1, 0, 0, 0.01, 0.5, 1)]
    for frame in frames:
        frame[:3, :3] = 65535
    assert detect_all(frames) == [bits] * 7
    assert detect_all(frame[..., 1] for frame in frames) == [bits] * 7


@pytest.mark.parametrize("before", [10, 12, 16])
@pytest.mark.parametrize("after", [10, 12, 16])
def test_reconfiguration_applies_from_its_first_frame(before, after, scene):
    first = expose(scene, before)
    clipped, resized = expose(scene, after, 3), expose(scene[::2], after, 0.5)
    for frame in (expose(scene, after), clipped, resized):
        assert detect_all([first, frame]) == [before, after]


def test_lasting_dim_scene_lowers_bit_depth_but_noise_does_not(scene):
    small = scene[::8, ::8]
    for gain, expected in [(0.03, 12), (0, 16)]:
        bits = detect_all([expose(small, 16), *[expose(small, 16, gain)] * LOWERING_FRAME_COUNT])
        assert bits == [16] * LOWERING_FRAME_COUNT + [expected]


@pytest.mark.parametrize("factor", [64, 256, 257])
def test_dark_left_aligned_data_has_16_bits(factor, scene):
    assert detect_all([scene.astype(np.uint16) // 32 * factor]) == [16]


def test_explicit_bit_depth_is_kept_and_a_mismatch_is_reported(scene):
    detectors = {bits: BitDepthDetector(bits) for bits in (10, 12, 16)}
    for bits, detector in detectors.items():
        assert detector.detect_bits(expose(scene, 12)) == bits
    assert "raise bit_depth" in detectors[10].warning
    assert detectors[12].warning is None
    assert "bit_depth (--bit-depth) to 12" in detectors[16].warning
    assert (detectors[16].detect_bits(scene), detectors[16].warning) == (8, None)


@pytest.mark.parametrize("bit_depth", [-1, 1, 8, 17])
def test_invalid_bit_depth_is_rejected(bit_depth):
    with pytest.raises(InputError, match="0, or 9 to 16"):
        BitDepthDetector(bit_depth)
