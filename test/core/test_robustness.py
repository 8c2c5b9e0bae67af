"""The default model and filter on synthetic versions of the faults of real footage."""

import cv2
import numpy as np
import pytest
from skimage import data

from uw_enhance import Enhancer
from uw_enhance.correction.change_detection import FrameState
from uw_enhance.correction.parameters import IDENTITY_GRID, IDENTITY_MATRIX, Correction
from uw_enhance.correction.temporal_filter import TemporalFilter
from uw_enhance.models.metadata import BUNDLED_MODELS, read_metadata
from uw_enhance.models.serialization import load_network, save_network
from uw_enhance.quality import sanity_checks, stability

WATERS = {
    "blue": ((10, 120, 160), (0.06, 0.25, 0.3)),
    "green": ((45, 130, 85), (0.15, 0.3, 0.2)),
}


def add_haze(rgb, water):
    light, transmission = map(np.array, WATERS[water])
    return np.rint(rgb * transmission + light * (1 - transmission)).astype(np.uint8)


def generate_texture(seed, cell_count, size=(320, 180)):
    noise = np.random.default_rng(seed).normal(0, 1, (cell_count, cell_count))
    return cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)[..., None]


def run_stream(stream, frames, rate_hz=30):
    return [stream(frame, index / rate_hz).image for index, frame in enumerate(frames)]


@pytest.fixture(scope="module")
def clear():
    return cv2.resize(data.stereo_motorcycle()[0], (320, 180), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module", params=WATERS)
def hazy(request, clear):
    return add_haze(clear, request.param)


@pytest.fixture(scope="module")
def lamp_lit():
    """Turbid water under a lamp: the frame spans the range, and the seabed has little contrast."""
    beam = np.exp(-(np.hypot(*np.ogrid[-1:1:180j, -1.3:1.3:320j]) ** 2))[..., None]
    seabed = 1 + 0.04 * generate_texture(0, 40) + 0.03 * generate_texture(1, 90)
    return (beam * seabed * [170, 205, 130]).clip(0, 255).astype(np.uint8)


def draw_overlay(image, name):
    image = image.copy()
    match name:
        case "pillarbox":
            image[:, :36] = image[:, -36:] = 0
        case "letterbox":
            image[:14] = image[-14:] = 3
        case "thin_border":
            image[-3:] = 0
        case "dome":
            image[np.hypot(*np.ogrid[-90:90, -160:160]) > 160] = 0
        case "text":
            cv2.putText(image, "ALT 2.5m  ROLL 3  09:41:07", (40, 172), 0, 0.45, (255, 255, 255))
        case "lamp":
            cv2.circle(image, (290, 16), 12, (255, 255, 250), -1)
        case "snow":
            for x, y in np.random.default_rng(0).integers((0, 0), (320, 30), (40, 2)).tolist():
                cv2.circle(image, (x, y), 1, (240, 245, 245), -1)
    return image


@pytest.mark.parametrize(
    "name", ["pillarbox", "letterbox", "thin_border", "dome", "text", "lamp", "snow"]
)
def test_overlay_does_not_change_interior(lite, hazy, name):
    interior = np.s_[55:135, 80:240]
    expected, actual = (lite(image).image[interior] for image in (hazy, draw_overlay(hazy, name)))
    assert actual.std() > 0.85 * expected.std() > hazy[interior].std((0, 1)).max()
    assert cv2.absdiff(actual, expected).mean() < 8


def test_marine_snow_does_not_lower_the_contrast(lite, hazy):
    snowy = hazy.copy()
    for x, y in np.random.default_rng(0).integers((0, 0), (320, 180), (40, 2)).tolist():
        cv2.circle(snowy, (x, y), 1, (240, 245, 245), -1)
    difference = cv2.absdiff(lite(snowy).image, lite(hazy).image)
    assert difference[(snowy == hazy).all(2)].mean() < 5


def test_black_bars_stay_black(lite, hazy):
    assert lite(draw_overlay(hazy, "pillarbox")).image[:, :30].max() <= 12


def test_bubble_does_not_flash_the_frame(lite, hazy):
    with_bubble = cv2.circle(hazy.copy(), (120, 50), 11, (240, 245, 245), -1)
    outputs = run_stream(lite.stream(), [hazy] * 2 + [with_bubble] * 8 + [hazy] * 2)
    assert np.ptp([output[110:].mean((0, 1)) for output in outputs], axis=0).max() < 2


def test_camera_shake_is_smoothed(lite, stereo):
    offsets = np.random.default_rng(1).integers(90, 110, (40, 2))
    frames = [stereo[0][y : y + 180, x : x + 320] for x, y in offsets]
    responses = (
        stability.compute_response(frames, run_stream(lite.stream(**options), frames, 15))
        for options in ({}, {"smoothing_s": 0})
    )
    smoothed, unsmoothed = map(stability.compute_response_flicker, responses)
    assert smoothed < min(0.4, unsmoothed / 2)


def test_local_contrast_recovers_detail_under_a_lamp(lite, lamp_lit):
    outputs = [lite(lamp_lit, local_contrast=amount).image for amount in (0, 1, 2)]
    without, default, doubled = (stability.compute_detail_gain(lamp_lit, rgb) for rgb in outputs)
    assert 1.2 * without < default < doubled
    assert default > 1.8
    assert stability.compute_clipping_percent(lamp_lit, outputs[1]) < 1


def test_dim_scene_is_brightened_and_its_black_is_kept(lite, lamp_lit):
    dim = lamp_lit // 5
    dim[:40] = 2
    output = lite(dim).image
    assert output[60:120, 120:200].mean() > 1.3 * dim[60:120, 120:200].mean()
    assert output[:25].mean() < 8


@pytest.mark.parametrize("model", ["lite", "metaue", "mtur"])
def test_bright_subject_keeps_its_detail(model):
    image = [70, 76, 48] * (1 + 0.08 * generate_texture(2, 50))
    image[20:160, 200:225] = ([165, 140, 115] * (1 + 0.1 * generate_texture(3, 70)))[20:160, :25]
    image = image.clip(0, 255).astype(np.uint8)
    output = Enhancer(model, "cpu")(image).image
    assert stability.compute_clipping_percent(image, output) < 1
    assert output[30:150, 204:221, 0].std() > image[30:150, 204:221, 0].std()


def generate_animal_frame(water, center_x):
    """Return open water with a gray animal at the column `center_x`, and the animal's mask."""
    mask = cv2.ellipse(np.zeros((180, 320), "u1"), (center_x, 95), (80, 25), 20, 0, 360, 1, -1) > 0
    image = water * (1 + 0.03 * generate_texture(4, 5))
    image[mask] = ([78, 104, 108] + 9 * generate_texture(5, 30))[mask]
    return image.clip(0, 255).astype(np.uint8), mask


@pytest.mark.parametrize("water", [(8, 140, 160), (15, 90, 170), (30, 140, 100)])
@pytest.mark.parametrize("is_entering", [False, True])
def test_gray_animal_stays_gray(lite, water, is_entering):
    stream = lite.stream()
    for index, center_x in enumerate(range(-100 if is_entering else 140, 141, 8)):
        image, is_animal = generate_animal_frame(water, center_x)
        output = stream(image, index / 30).image
    red, green, blue = output[is_animal].mean(0)
    assert red < 1.08 * green
    assert green < 1.08 * blue
    assert green > 70


@pytest.mark.parametrize("water", [(8, 140, 160), (15, 90, 170), (30, 140, 100)])
def test_distant_gray_animal_stays_gray_in_a_single_image(lite, water):
    mask = cv2.ellipse(np.zeros((180, 320), "u1"), (140, 95), (12, 3), 60, 0, 360, 1, -1) > 0
    image = water * (1 + 0.03 * generate_texture(4, 5) + 0.02 * generate_texture(6, 30))
    image[mask] = (image + [78, 104, 108] + 9 * generate_texture(5, 30))[mask] / 2
    color = lite(image.clip(0, 255).astype(np.uint8)).image[mask].mean(0)
    assert color.max() < 1.1 * color.min()


@pytest.mark.parametrize("water", [(8, 140, 160), (15, 90, 170), (30, 140, 100)])
@pytest.mark.parametrize("radius", [6, 25])
def test_orange_buoy_stays_orange(lite, water, radius):
    mask = cv2.circle(np.zeros((180, 320), "u1"), (140, 95), radius, 1, -1) > 0
    image = water * (1 + 0.03 * generate_texture(4, 5) + 0.02 * generate_texture(6, 30))
    image[mask] = 200, 90, 40
    red, green, blue = lite(image.clip(0, 255).astype(np.uint8)).image[mask].mean(0)
    assert red > 1.6 * green
    assert green > blue


def test_gray_input_stays_gray(lite, hazy):
    gray = np.dstack([hazy[..., 1]] * 3)
    output = lite(gray).image
    assert np.ptp(output.astype(int), axis=2).max() <= 1
    assert output.std() > 1.3 * gray.std()


def test_mean_transmission_orders_waters(lite, clear):
    hazy = add_haze(clear, "green")
    images = hazy, cv2.addWeighted(hazy, 0.3, clear, 0.7, 0)
    turbid, nearly_clear = (lite(image).transmission.mean() for image in images)
    assert turbid < 0.45
    assert nearly_clear > turbid + 0.2


@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_bundled_model_passes_sanity_checks(model):
    enhancer = Enhancer(model, "cpu")

    def enhance(rgb):
        return enhancer(rgb).image

    colors = (sanity_checks.OPEN_WATER, (3, 40, 20), (60, 200, 190), (150, 140, 60))
    assert sanity_checks.compute_noise_gain(enhance, colors) <= sanity_checks.MAX_NOISE_GAIN
    assert sanity_checks.compute_black_level(enhance) <= sanity_checks.MAX_BLACK_LEVEL


def test_sanity_checks_fail_for_bad_weights(tmp_path):
    network = load_network(read_metadata("lite"))
    network.matrix_head.weight.data.zero_()
    network.matrix_head.bias.data[:] = 0
    network.matrix_head.bias.data[12] = 5  # the plain stretch, with the gate always open
    save_network(network, tmp_path / "weights", [])
    enhancer = Enhancer(tmp_path / "weights", "cpu")

    def enhance(rgb):
        return enhancer(rgb).image

    assert sanity_checks.compute_noise_gain(enhance) > sanity_checks.MAX_NOISE_GAIN
    assert sanity_checks.compute_black_level(enhance) > sanity_checks.MAX_BLACK_LEVEL


def test_lagging_matrix_does_not_redden_entering_animal():
    water = np.tile(np.float32([0.03, 0.5, 0.6]), (16, 16, 1))
    with_animal = water.copy()
    with_animal[6:9, 6:10] = animal = 0.35, 0.45, 0.47
    high_red_gain = np.float32([[4, 0.7, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]])
    grid, temporal_filter = np.tile(IDENTITY_GRID, (16, 16, 1)), TemporalFilter()
    temporal_filter.update(Correction(high_red_gain, grid), FrameState(water, 0, 0, True), 20)
    for time_s in (0.1, 0.2, 0.3, 0.4):
        state = FrameState(with_animal, 0, time_s, False)
        matrix = temporal_filter.update(Correction(IDENTITY_MATRIX, grid), state, 20).matrix
    red, green, _ = matrix @ [*animal, 1]
    assert red < 1.1 * green
    mean = [*with_animal.mean((0, 1)), 1]
    assert matrix @ mean == pytest.approx(high_red_gain @ mean, abs=0.01)


@pytest.mark.parametrize("level", [0, 1, 255])
def test_frame_without_weighted_pixels_is_unchanged(lite, level):
    """The statistics exclude black borders and the margins, which here leaves no pixel."""
    image = np.zeros((180, 320, 3), np.uint8)
    image[:4] = level
    assert np.array_equal(lite(image).image, image)
