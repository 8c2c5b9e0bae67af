import cv2
import numpy as np
import pytest
import torch
from skimage import data

from uw_enhance import Enhancer
from uw_enhance.models.metadata import BUNDLED_MODELS, read_metadata
from uw_enhance.models.serialization import load_network
from uw_enhance.quality import sanity_checks
from uw_enhance.quality.metrics import compute_psnr
from uw_training.adaptation import adapt, finetuning, targets
from uw_training.adaptation.acceptance import compare_scores
from uw_training.adaptation.scores import compute_color_scores, compute_new_color
from uw_training.cli import main

SCORES = {
    "color cast": 10,
    "false color": 4,
    "color variety": 3,
    "new color": 0,
    "UIQM": 2.5,
    "feature matches": 200,
    "clipping": 0.2,
    "black clipping": 0.2,
    "noise gain": 1,
    "black level": 6,
}


def generate_gray_scenes(mean=0.45, amplitude=0.7):
    noise = torch.rand(4, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    return (mean + amplitude * (noise - 0.5)).repeat(1, 3, 1, 1)


def tint(images, *gains):
    return images * torch.tensor(gains).view(1, 3, 1, 1)


def compute_targets(frames, outputs):
    return targets.apply_correction(frames, outputs, targets.estimate_correction(frames, outputs))


def test_targets_equal_neutral_outputs_with_full_contrast():
    scenes = generate_gray_scenes()
    assert torch.allclose(compute_targets(tint(scenes, 0.2, 0.6, 0.7), scenes), scenes, atol=1e-5)


def test_targets_remove_a_cast_without_overshoot_and_keep_open_water():
    frames = tint(generate_gray_scenes(), 0.5, 1, 1.1)
    frames[..., :12, :] = torch.tensor([0.1, 0.4, 0.7]).view(3, 1, 1)
    frames[..., 28:, :8] = frames[:, 1:2, 28:, :8]  # a gray subject
    result = compute_targets(frames, frames)
    deficit, raw_deficit = (images[:, 2] - images[:, 0] for images in (result, frames))
    assert deficit[:, 16:28].mean() < 0.3 * raw_deficit[:, 16:28].mean()
    assert deficit[:, 28:, :8].abs().max() < 1e-5
    assert deficit[:, :6].min() > 0.55


def test_targets_reduce_overcorrection():
    scenes = generate_gray_scenes()
    outputs = torch.cat([tint(scenes, 1.2, 0.8, 1), tint(scenes, 0.8, 1.2, 1)])  # no mean cast
    result = compute_targets(tint(scenes, 0.3, 1, 0.6).repeat(2, 1, 1, 1), outputs)
    assert (result - outputs)[:4, 0].mean() < -0.02
    assert torch.allclose(result[4:], outputs[4:], atol=1e-5)


def test_targets_raise_low_contrast_and_preserve_black():
    frames = generate_gray_scenes(0.25, 0.2)
    frames[..., :8, :] = 0.01
    result = compute_targets(frames, frames)
    assert result[..., :8, :].max() < 0.011
    assert result[..., 8:, :].mean() == pytest.approx(0.39, abs=0.02)
    assert result[..., 8:, :].std() > 2 * frames[..., 8:, :].std()


def test_targets_do_not_stretch_a_gradient_of_open_water():
    frames = tint(torch.linspace(0.5, 0.6, 32).expand(4, 3, 32, 32), 0.3, 0.9, 1.3)
    assert targets.estimate_correction(frames, frames).contrast_gain == 2
    assert (compute_targets(frames, frames) - frames).abs().max() < 0.005


def test_targets_do_not_add_to_a_high_detail_gain():
    outputs = generate_gray_scenes(0.45, 0.25)
    result = compute_targets(generate_gray_scenes(0.45, 0.05), outputs)
    assert torch.allclose(result, outputs, atol=1e-5)


def test_held_out_frames_are_separated_from_training_frames():
    for count in range(8, adapt.FRAME_COUNT + 1):
        training, held_out = adapt.split_indices(count)
        assert len(held_out) >= 2
        assert len(training) >= count // 3
        assert max(held_out) == count - 1
        assert np.abs(np.subtract.outer(training, held_out)).min() > max(1, count // 20)


def test_color_scores_match_their_definitions():
    raw, gray, maroon = (
        np.full((24, 24, 3), color, np.uint8) for color in ((20, 110, 160), 110, (128, 0, 0))
    )
    assert compute_color_scores(raw, raw)["false color"] == pytest.approx(0, abs=1e-3)
    assert max(compute_color_scores(raw, gray).values()) < 0.2
    # Maroon has a = 48.05 and b = 38.06, more than 90° from the hue of blue water.
    expected = {"color cast": 61.3, "false color": 61.3, "color variety": 0}
    assert compute_color_scores(raw, maroon) == pytest.approx(expected, abs=0.3)
    assert compute_new_color(raw, gray) < 0.2
    assert compute_new_color(raw, np.vstack([raw[:21], maroon[:3]])) == pytest.approx(61.3, abs=0.3)


@pytest.mark.parametrize(
    ("changes", "error_levels", "expected"),
    [
        ({"feature matches": 220}, 5, "adapted"),
        ({"UIQM": 2.6}, 5, "adapted"),
        ({"UIQM": 2.6, "color cast": 1, "false color": 5.2}, 5, "adapted"),
        ({"feature matches": 205}, 5, "unneeded"),
        ({"feature matches": [400, 199, 199]}, 5, "unneeded"),
        ({"color cast": 1}, 5, "unneeded"),  # the targets optimize it, so it is no evidence
        ({}, 20, "failed"),
        ({"feature matches": 400, "UIQM": 2.4}, 5, "failed"),
        ({"UIQM": 3, "feature matches": 180}, 5, "failed"),
        ({"UIQM": 3, "color cast": 11}, 5, "failed"),
        ({"UIQM": 3, "color cast": 1, "false color": 7}, 5, "failed"),
        ({"UIQM": 3, "color variety": 1}, 5, "failed"),
        ({"UIQM": 3, "color cast": 1, "new color": 7}, 5, "failed"),
        ({"UIQM": 3, "clipping": 2}, 5, "failed"),
        ({"UIQM": 3, "black clipping": 2}, 5, "failed"),
        ({"UIQM": 3, "noise gain": 3.1}, 5, "failed"),
        ({"UIQM": 3, "black level": 13}, 5, "failed"),
    ],
)
def test_outcome_requires_a_gain_and_no_regression(changes, error_levels, expected):
    before, after = (
        {name: np.broadcast_to(value, 3) for name, value in scores.items()}
        for scores in (SCORES, SCORES | changes)
    )
    assert adapt.decide_outcome(compare_scores(before, after), error_levels)[0] == expected


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr(finetuning, "_CROP_COUNT", 8)
    monkeypatch.setattr(finetuning, "_EMPTY_FRAME_COUNT", 2)


@pytest.mark.parametrize("model", [name for name in BUNDLED_MODELS if "_" not in name])
def test_finetuning_moves_each_architecture_toward_its_targets(model, scene, monkeypatch):
    for name in ("_CROP_COUNT", "_EMPTY_FRAME_COUNT", "_CROPS_PER_STEP"):
        monkeypatch.setattr(finetuning, name, 1)
    network, rng = load_network(read_metadata(model)), np.random.default_rng(0)
    samples = finetuning.sample_site(network, [scene], rng)
    expected = tint(samples.images, 1, 0.6, 1)
    finetuning.finetune_network(network, samples, expected, 3, rng)
    with torch.no_grad():
        actual = network(samples.frames).image.clamp(0, 1)
    assert float(actual.dist(expected)) < 0.999 * float(samples.images.dist(expected))


def write_crops(directory, image):
    directory.mkdir()
    for index in range(8):
        crop = image[index * 10 :, index * 20 :][:150, :190]
        cv2.imwrite(str(directory / f"{index}.png"), crop[..., ::-1])


@pytest.fixture
def peat_frames(stereo, tmp_path):
    """Write crops of a scene in brown water. Return the full raw frame and its reference."""
    reference, disparity = data.stereo_motorcycle()[0][::2, ::2], stereo[2][::2, ::2, None]
    transmission = np.exp(-np.array([0.3, 0.7, 1.3]) * 30 / np.nan_to_num(disparity, posinf=30))
    raw = reference * transmission * [1, 0.7, 0.4] + [90, 35, 8] * (1 - transmission)
    write_crops(tmp_path / "frames", raw.astype(np.uint8))
    return raw.astype(np.uint8), reference


def run_adapt(tmp_path, steps):
    output = tmp_path / "site.safetensors"
    return main(["adapt", str(tmp_path / "frames"), "--output", str(output), "--steps", str(steps)])


@pytest.mark.slow
def test_adapt_improves_psnr_in_brown_water(peat_frames, few_samples, lite, tmp_path):
    raw, reference = peat_frames
    assert run_adapt(tmp_path, 50) == 0
    adapted = Enhancer(tmp_path / "site.safetensors")
    before, after = lite(raw), adapted(raw)
    assert compute_psnr(after.image, reference) > compute_psnr(before.image, reference) + 1
    assert np.abs(after.transmission - before.transmission).mean() < 0.05
    assert set(adapted.weights.terms) == {*lite.weights.terms, "frames: its owner's terms"}
    assert cv2.imread(str(tmp_path / "site.png")).shape[1] == 1440


def test_adapt_writes_nothing_if_a_score_is_worse(
    peat_frames, few_samples, tmp_path, monkeypatch, capsys
):
    def compute_green_targets(frames, outputs, correction):
        return tint(outputs.amax(1, keepdim=True), 0.1, 1, 0.6)

    monkeypatch.setattr(targets, "apply_correction", compute_green_targets)
    assert run_adapt(tmp_path, 25) == 1
    error = capsys.readouterr().err
    assert "no weights were written" in error
    assert "new color" in error
    assert [path.name for path in tmp_path.iterdir()] == ["frames"]


def test_adapt_reports_that_the_model_already_suits(few_samples, tmp_path, capsys):
    write_crops(tmp_path / "frames", cv2.cvtColor(data.camera(), cv2.COLOR_GRAY2RGB))
    assert run_adapt(tmp_path, 10) == 4
    assert "lite already suits this water" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["frames"]


def test_adapt_rejects_input_without_content(tmp_path, capsys):
    write_crops(tmp_path / "frames", sanity_checks.generate_noisy_frame(sanity_checks.OPEN_WATER))
    assert run_adapt(tmp_path, 10) == 1
    assert "0 frames with content" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--output", ".", "--overwrite"], "expected a file name"),
        (["--output", "site.png"], "expected a file name"),
        (["--output", "site", "--model", "~unknown_user/weights"], "unknown model"),
    ],
)
def test_adapt_rejects_bad_arguments_in_one_line(options, expected, capsys):
    assert main(["adapt", "dive.mp4", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
