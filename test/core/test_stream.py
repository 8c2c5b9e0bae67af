import threading

import cv2
import numpy as np
import pytest
import torch

from uw_enhance import Enhancer, InputError
from uw_enhance.correction.apply_numba import apply_correction
from uw_enhance.correction.change_detection import FrameState
from uw_enhance.correction.parameters import IDENTITY_GRID, Correction
from uw_enhance.correction.temporal_filter import TemporalFilter
from uw_enhance.frame import Frame, PixelFormat
from uw_enhance.models.serialization import load_network
from uw_enhance.quality.flicker import Flicker
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.runtime.scheduler import compute_estimate


def run_stream(stream, frames, rate_hz=30):
    return [stream(frame, index / rate_hz).image for index, frame in enumerate(frames)]


def scale_brightness(scene, gain):
    return (scene * np.asarray(gain)).clip(0, 255).astype(np.uint8)


def apply_matrix_only(enhancer, image, source=None):
    thumbnail = enhancer.backend.compute_thumbnail(Frame(image if source is None else source))
    matrix = compute_estimate(enhancer.backend, thumbnail).correction.matrix
    return apply_correction(Frame(image), Correction(matrix, IDENTITY_GRID), PixelFormat())


def compute_grid_lag(frame, output, unfiltered):
    """Return the difference that a lagging matrix does not explain; NaN in clipped pixels."""
    is_valid = ((output > 0) & (output < 255) & (unfiltered > 0) & (unfiltered < 255)).all(2)
    inputs, difference = (
        np.dstack([frame, np.ones(is_valid.shape)]),
        output - unfiltered.astype(float),
    )
    matrix = np.linalg.lstsq(inputs[is_valid], difference[is_valid], rcond=None)[0]
    return np.where(is_valid[..., None], difference - inputs @ matrix, np.nan)


def test_smoothing_removes_flicker_from_marine_snow(lite, scene):
    rng, frames = np.random.default_rng(0), []
    for _ in range(40):
        frame, (y, x) = scene.copy(), rng.integers(0, 230, 2)
        frame[y : y + 5, x : x + 5] = rng.integers(100, 255)
        frames.append(frame)
    values = []
    for outputs in (run_stream(lite.stream(), frames), [lite(frame).image for frame in frames]):
        flicker = Flicker()
        for pair in zip(frames, outputs, strict=True):
            flicker.add_frame(*pair)
        values.append(flicker.compute_score())
    assert values[0] < values[1] / 4


def test_smoothing_depends_on_time_not_frame_count(lite, scene):
    changed = scale_brightness(scene, 0.94)
    slow, fast, five_fast_frames = (
        run_stream(lite.stream(estimate_every=1), [scene] + [changed] * count, rate_hz)[-1]
        for count, rate_hz in ((5, 20), (25, 100), (5, 100))
    )
    assert compute_psnr(slow, fast) > compute_psnr(slow, five_fast_frames) + 6


@pytest.mark.parametrize("stamp", [-5, 100])
def test_stream_resets_on_timestamp_discontinuity(lite, scene, stamp):
    stream, changed = lite.stream(), scale_brightness(scene, 0.94)
    run_stream(stream, [scene, scene])
    assert np.array_equal(stream(changed, stamp).image, lite(changed).image)


@pytest.mark.parametrize("interval", [1, 10])
@pytest.mark.parametrize("gain", [0.4, 1.5, (2.5, 1.2, 1)])
def test_stream_resets_on_scene_change(lite, scene, gain, interval):
    for after in (scale_brightness(scene, gain), scene[..., ::-1] // 2):
        outputs = run_stream(lite.stream(estimate_every=interval), [scene] * 4 + [after])
        assert np.array_equal(outputs[-1], lite(after).image)


@pytest.mark.parametrize("model", ["lite", "mtur"])
@pytest.mark.parametrize("level", [0, 255])
def test_a_crossing_object_leaves_no_trail(model, scene, level):
    enhancer, frames = Enhancer(model, "cpu"), [scene] * 3
    for left in range(0, 260, 20):
        frames.append(scene.copy())
        frames[-1][90:150, left : left + 60] = level
    output, unfiltered = run_stream(enhancer.stream(), frames)[-1], enhancer(frames[-1]).image
    residual = compute_grid_lag(frames[-1], output, unfiltered)
    assert np.abs(np.nanmean(residual[90:150, 100:220], (0, 1))).max() < 3


def test_grid_tracks_fast_pan(lite, stereo):
    frames = [stereo[0][100:340, left : left + 320] for left in range(0, 400, 32)]
    for frame, output in zip(frames, run_stream(lite.stream(), frames), strict=True):
        assert np.nanmean(compute_grid_lag(frame, output, lite(frame).image) ** 2) < 4**2


def test_estimate_every_is_deterministic_and_reports_source_stamp(lite, pan):
    runs = [
        [stream(frame, index / 32) for index, frame in enumerate(pan)]
        for stream in (lite.stream(estimate_every=4), lite.stream(estimate_every=4))
    ]
    assert [32 * result.estimated_from for result in runs[0]] == [0] * 4 + [4] * 4 + [8] * 4
    assert all(np.array_equal(a.image, b.image) for a, b in zip(*runs, strict=True))


@pytest.mark.parametrize(
    ("model", "options", "rate_hz", "interval"),
    [
        ("lite", {}, 30, 3),
        ("lite", {}, 60, 5),
        ("lite", {}, 25, 2),
        ("lite", {}, 10, 1),
        ("lite", {"smoothing_s": 0}, 30, 1),
        ("lite", {"estimate_every": 1}, 30, 1),
        ("mtur", {}, 30, 1),
    ],
)
def test_default_schedule_limits_only_smoothed_lite(model, options, rate_hz, interval, scene):
    stream = Enhancer(model, "cpu").stream(**options)
    sources = [round(rate_hz * stream(scene, index / rate_hz).estimated_from) for index in range(7)]
    assert sources == [index - index % interval for index in range(7)]


def test_frames_between_estimates_keep_their_grid_and_own_their_maps(lite, pan):
    default, exact = lite.stream(), lite.stream(estimate_every=1)
    for index, frame in enumerate(pan):
        result, expected = default(frame, index / 30), exact(frame, index / 30)
        assert compute_psnr(result.image, expected.image) > 35
        assert result.transmission.min() > 0
        result.transmission[:] = 0


def test_background_inference_does_not_block_and_stale_grid_decays(scene):
    enhancer, release = Enhancer("mtur", "cpu"), threading.Event()
    expected, estimate = apply_matrix_only(enhancer, scene), enhancer.backend.predict
    stream = enhancer.stream(background=True, smoothing_s=0)
    assert not np.array_equal(stream(scene, 0).image, expected)
    enhancer.backend.predict = lambda *arguments: release.wait() and estimate(*arguments)
    try:
        results = [stream(scene, index / 10) for index in range(1, 20)]
    finally:
        release.set()
    assert {result.estimated_from for result in results} == {0}
    assert np.array_equal(results[-1].image, expected)
    assert any(stream(scene, 2 + index / 100).estimated_from > 0 for index in range(10000))


def test_shared_correction_matches_colors_between_views(lite, stereo):
    left, right, disparity = stereo
    rows, columns = np.nonzero(np.isfinite(disparity) & (np.arange(left.shape[1]) >= disparity))
    matches = np.rint(columns - disparity[rows, columns]).astype(int)

    def compute_difference(first, second):
        return np.abs(first[rows, columns].astype(int) - second[rows, matches]).mean()

    limit = 1.1 * compute_difference(
        apply_matrix_only(lite, left), apply_matrix_only(lite, right, source=left)
    )
    streams, views = (lite.stream(), lite.stream()), (left, right)
    streams[1].share_with(streams[0])
    for index in range(6):  # either view may come first
        outputs = {
            side: streams[side](views[side], index / 30).image
            for side in (index % 2, 1 - index % 2)
        }
        assert compute_difference(outputs[0], outputs[1]) <= limit


def test_invalid_options_and_stamps_are_rejected(lite, scene):
    for settings in ({"strength": 2}, {"smoothing_s": -1}, {"estimate_every": -1}):
        with pytest.raises(InputError):
            lite.stream(**settings)
    with pytest.raises(InputError, match="stamp"):
        lite.stream()(scene, float("nan"))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -0.1, "1", None, True])
@pytest.mark.parametrize("name", ["strength", "smoothing_s"])
def test_invalid_assignment_is_rejected_and_keeps_previous_value(lite, name, value):
    stream = lite.stream(**{name: np.float32(0.25)})
    with pytest.raises(InputError, match=name):
        setattr(stream, name, value)
    assert getattr(stream, name) == 0.25


def test_assigned_strength_applies_to_next_frame(lite, scene):
    stream = lite.stream()
    stream(scene, 0)
    stream.strength = 0
    assert np.array_equal(stream(scene, 0.1).image, scene)


@pytest.mark.parametrize("pairs", ["01 02 03", "10 20 30", "01 23 12"])
def test_sharing_is_transitive(lite, scene, pairs):
    streams = [lite.stream() for _ in range(4)]
    for first, second in pairs.split():
        streams[int(first)].share_with(streams[int(second)])
    outputs = []
    for index, stream in enumerate(streams):
        view = scene.copy()
        view[:, 160:] //= index + 1
        outputs.append(stream(view, 0).image[:, :160])
    assert all(np.array_equal(output, outputs[0]) for output in outputs)


def test_close_stops_background_thread(lite, scene):
    existing_threads = set(threading.enumerate())
    stream = lite.stream(background=True)
    run_stream(stream, [scene] * 4)
    (worker,) = set(threading.enumerate()) - existing_threads
    stream.close()
    assert not worker.is_alive()
    assert stream(scene, 0.5).estimated_from == 0.5


@pytest.mark.parametrize("smoothing_s", [0.3, 1, 3])
def test_mean_delay_of_matrix_is_smoothing_s(smoothing_s):
    means, temporal_filter = np.zeros((16, 16, 3), "f"), TemporalFilter()
    grid, lags = np.tile(IDENTITY_GRID, (16, 16, 1)), []
    for index in range(round(800 * smoothing_s)):
        target = Correction(np.full((3, 4), min(index, 1) * 5, "f"), grid)
        output = temporal_filter.update(
            target, FrameState(means, 0, index / 100, False), smoothing_s
        )
        lags.append((target.matrix - output.matrix).mean() / 5)
    assert sum(lags) / 100 == pytest.approx(smoothing_s, abs=0.02)


def test_stream_follows_lamp_that_switches_over_several_frames(lite, scene):
    frames = [scale_brightness(scene, gain) for gain in (0.2, 0.2, 0.5, 0.8, 0.92, 1, 1)]
    assert compute_psnr(run_stream(lite.stream(), frames)[-1], lite(scene).image) > 45


@pytest.mark.parametrize("frames_per_stamp", [3, 100])
def test_repeated_stamps_use_arrival_time(lite, pan, frames_per_stamp):
    expected, stream = run_stream(lite.stream(), pan, 25), lite.stream()
    assert not np.array_equal(expected[-1], lite(pan[-1]).image)
    for index, frame in enumerate(pan):
        stamp_ns = (index - index % frames_per_stamp) * 40_000_000
        result = stream.process_frame(Frame(frame), stamp_ns, arrival_ns=index * 40_000_000)
        assert np.array_equal(result.image, expected[index])


@pytest.mark.parametrize(("model", "resolution"), [("lite", "guided"), ("mtur", "native")])
def test_hold_correction_freezes_matrix_until_released(model, resolution, scene):
    scene = scene[::3, ::3]
    enhancer, other = Enhancer(model, "cpu", resolution=resolution), scene[::-1, :, ::-1] // 2
    stream = enhancer.stream()
    stream(scene, 0)
    stream.hold_correction = True
    assert (
        np.abs(stream(scene, 0.1).image - apply_matrix_only(enhancer, scene).astype(int)).max() <= 1
    )
    result = stream(other, 50)
    assert np.abs(result.image - apply_matrix_only(enhancer, other, scene).astype(int)).max() <= 1
    assert np.abs(result.transmission - enhancer(other).transmission).mean() < 0.2
    stream.hold_correction = False
    assert np.array_equal(stream(other, 99).image, enhancer(other).image)


def test_fixed_matrix_suits_bright_and_dark_frames(lite, scene):
    frames = [scale_brightness(scene, gain) for gain in (0.5, 0.6, 0.7, 1.3)]
    matrix = lite.estimate_matrix(frames)
    outputs = run_stream(lite.stream(fixed_matrix=matrix), frames)
    for frame, output in zip(frames, outputs, strict=True):
        expected = cv2.transform(frame, matrix * [1, 1, 1, 255])
        assert cv2.absdiff(output, expected).max() <= 1
        assert ((output == 0) | (output == 255)).mean() < 0.03
    assert outputs[1].std((0, 1)).mean() > 1.15 * frames[1].std((0, 1)).mean()
    with pytest.raises(InputError, match="no images"):
        lite.estimate_matrix([])


def test_public_output_matches_trained_network(lite, scene):
    with torch.no_grad():
        expected = load_network(lite.weights)(
            torch.tensor(scene).permute(2, 0, 1)[None] / 255
        ).image
    expected = 255 * expected[0].permute(1, 2, 0).clamp(0, 1).numpy()
    assert np.abs(lite(scene).image - expected).mean() < 0.6
