"""The expected values are derived from each metric's defining formula."""

import math

import numpy as np
import pytest

from uw_enhance.quality import metrics
from uw_enhance.quality.flicker import Flicker
from uw_enhance.quality.tracking import Tracker


def build_split_image(left, right, width=16):
    image = np.empty((16, width, 3), np.uint8)
    image[:, : width // 2], image[:, width // 2 :] = left, right
    return image


def test_reference_scores_match_their_formulas():
    scores = metrics.compute_reference_scores(
        build_split_image(100, 100), build_split_image(110, 110)
    )
    luminance = (2 * 100 * 110 + 2.55**2) / (100**2 + 110**2 + 2.55**2)
    assert scores == pytest.approx({"mse": 100, "psnr": 20 * math.log10(25.5), "ssim": luminance})


def test_uicm_matches_its_formula():
    # RG is 100 or -100, and YB is 50 everywhere.
    scores = metrics.compute_uiqm(build_split_image((100, 0, 0), (0, 100, 0), 20))
    assert scores["uicm"] == pytest.approx(-0.0268 * 50 + 0.1586 * 100)


def test_uism_and_uiconm_match_their_formulas():
    # One block with a step edge. The edge map is 1 beside the step, and 0 elsewhere.
    scores = metrics.compute_uiqm(build_split_image(50, 150, 8))
    ratio = (1026 * 100 / (1026 - 50)) / (200 - 50 * 150 / 1026)
    assert scores["uism"] == pytest.approx(2 * math.log(150), rel=1e-5)
    assert scores["uiconm"] == pytest.approx(-ratio * math.log(ratio), rel=1e-5)
    assert scores["uiqm"] == pytest.approx(0.2953 * scores["uism"] + 3.5753 * scores["uiconm"])


def test_uciqe_matches_its_formula():
    # Pure red is L 53.24 and chroma 104.55; white is L 100 and chroma 0.
    expected = (
        0.4680 * 1.0455 / 2
        + 0.2745 * (1 - 0.5324)
        + 0.2576 * 104.55 / math.hypot(104.55, 53.24) / 2
    )
    assert metrics.compute_uciqe(build_split_image((255, 0, 0), 255))["uciqe"] == pytest.approx(
        expected, abs=1e-3
    )


def test_uciqe_papers_matches_its_formula():
    # In 8-bit CIELab, pure red is (136, 208, 195) and white is (255, 128, 128).
    lightness, chroma = np.array([136, 255]), np.hypot([208, 128], [195, 128])
    expected = (
        0.4680 * math.sqrt(np.abs(1 - (chroma.mean() / chroma) ** 2).mean())
        + 0.2745 * (255 - 136) / 255
        + 0.2576 * (chroma / np.hypot(chroma, lightness)).mean()
    )
    scores = metrics.compute_uciqe_papers(build_split_image((255, 0, 0), 255))
    assert scores == pytest.approx({"uciqe_papers": expected}, abs=1e-5)


@pytest.mark.parametrize(("level", "saturation"), [(0, 1), (255, 1 / math.hypot(1, 255 / 181.02))])
def test_uciqe_papers_counts_the_lab_offset_as_saturation(level, saturation):
    scores = metrics.compute_uciqe_papers(np.full((1, 1, 3), level, np.uint8))
    assert scores["uciqe_papers"] == pytest.approx(0.2576 * saturation, abs=1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 3), (5, 40, 3)])
def test_black_frame_scores_zero(shape):
    image = np.zeros(shape, np.uint8)
    assert set((metrics.compute_uiqm(image) | metrics.compute_uciqe(image)).values()) == {0}


@pytest.mark.parametrize("tiles", [1, 4])
def test_flicker_is_the_second_difference(scene, tiles):
    raw = np.tile(scene[:90, :160] // 2, (2, 2, 1))
    for offsets, expected in (([0, 2, 4, 6], 0), ([0, 3, 0, 3], 6)):
        flicker = Flicker(tiles)
        for offset in offsets:
            flicker.add_frame(raw, raw + offset)
        assert flicker.compute_score() == pytest.approx(expected, abs=1e-6)


def test_tracker_matches_a_pan_and_rejects_noise(lite, stereo):
    scene, rng = lite(stereo[0]).image, np.random.default_rng(0)
    tracker = Tracker()
    matches = [tracker.add_frame(scene[:300, 4 * shift :][:, :400])[1] for shift in range(5)]
    assert matches[0] is None
    assert min(matches[1:]) > 200
    assert max(tracker.get_track_lengths()) == 5
    assert (
        max(tracker.add_frame(rng.integers(0, 256, (300, 400, 3), np.uint8))[1] for _ in range(2))
        == 0
    )
