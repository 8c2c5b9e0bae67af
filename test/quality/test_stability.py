import numpy as np
import pytest

from uw_enhance.quality import stability


def test_detail_gain_is_contrast_ratio(scene):
    raw = scene // 2
    assert stability.compute_detail_gain(raw, raw * 2) == pytest.approx(2, rel=0.02)


def test_clipping_counts_only_new_saturation():
    raw, output = np.full((2, 10, 10, 3), 100, np.uint8)
    output[:3, :, 1], raw[0, :, 2] = 254, 250
    assert stability.compute_clipping_percent(raw, output) == pytest.approx(20)


def test_black_clipping_counts_only_new_black():
    raw, output = np.full((2, 10, 10, 3), 100, np.uint8)
    output[:3], output[3, :, 0], raw[0] = 1, 0, 10
    assert stability.compute_black_clipping_percent(raw, output) == pytest.approx(20)


def test_response_ignores_input_changes_and_reports_output_changes(scene):
    frames = [scene // 4 + level for level in (0, 9, 3, 20, 5, 0)]
    response = stability.compute_response(frames, [2 * frame for frame in frames])
    assert np.abs(response).max() < 0.5
    outputs = [2 * frame + index % 2 * 6 for index, frame in enumerate(frames)]
    response = stability.compute_response(frames, outputs)
    assert stability.compute_response_flicker(response) == pytest.approx(12, abs=0.5)
    assert stability.compute_pumping(response, 4) == pytest.approx(6, abs=0.5)
