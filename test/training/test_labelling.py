import numpy as np
import pytest
import torch

from uw_enhance import physics
from uw_enhance.quality.metrics import compute_psnr
from uw_training.cli import main
from uw_training.data.datasets import read_labelled_pairs, read_pairs
from uw_training.labelling.classical import estimate_log_depth
from uw_training.labelling.maps import estimate_maps


@pytest.mark.parametrize("illumination", [0.4, 1])
@pytest.mark.parametrize("expected", [0.2, 0.7])
def test_transmission_label_measures_haze_not_brightness(expected, illumination):
    scene = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    raw = physics.form_image(scene, torch.tensor(expected), torch.tensor(0.5)) * illumination
    raw[:, 0] *= 0.3
    log_depth = torch.linspace(-0.5, 0.5, 16).expand(1, 1, 16, 16)
    transmission, light = estimate_maps(raw, scene, log_depth)
    assert estimate_maps(raw[:, [1, 1, 2]], scene, log_depth)[0].mean() > transmission[:, 1:].mean()
    assert transmission[:, 1:].median() == pytest.approx(expected, abs=0.05)
    assert (transmission.diff() < 0).all()
    assert light[:, 1:].mean() == pytest.approx(0.5 * illumination, abs=0.03)


@pytest.mark.slow
def test_labels_improve_on_raw_frames_and_can_be_trained_on(data_directory, tmp_path, capsys):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "encoder")
    source, output = data_directory / "uieb/train", tmp_path / "labelled"
    arguments = ["label", source / "raw", output, "--data", data_directory, "--samples", 32]
    arguments = [*map(str, arguments), "--device", "cpu", "--encoder"]
    assert main([*arguments, str(source)]) == 1
    assert "--encoder" in capsys.readouterr().err
    assert main([*arguments, str(tmp_path / "encoder")]) == 0
    for label, pair in zip(read_labelled_pairs(output), read_pairs(source), strict=True):
        assert np.array_equal(label.raw, pair.raw)
        assert compute_psnr(label.reference, pair.reference) > compute_psnr(*pair[1:3])
        assert [values.shape for values in label.maps] == [(16, 16, 3)] * 2
    assert main([*arguments, str(tmp_path / "encoder")]) == 1  # the output exists

    sources = "[{kind: pairs, path: labelled, labelled: true, count: 4, occlusions: 0.5}]"
    overrides = ["backbone=null", "fit.steps=2", f"fit.sources={sources}"]
    options = ["--data", str(tmp_path), "--output", str(tmp_path / "run"), "--device", "cpu"]
    assert main(["fit", "lite", *options, *(f"--set={item}" for item in overrides)]) == 0


def test_classical_teacher_needs_no_data_and_improves_on_raw_frames(
    data_directory, tmp_path, capsys
):
    source = data_directory / "uieb/train"
    arguments = ["label", str(source / "raw"), str(tmp_path / "labelled")]
    assert main(arguments) == 1
    assert "needs --data" in capsys.readouterr().err
    assert main([*arguments, "--teacher", "classical"]) == 0
    labels = read_labelled_pairs(tmp_path / "labelled")
    for label, pair in zip(labels, read_pairs(source), strict=True):
        assert compute_psnr(label.reference, pair.reference) > compute_psnr(*pair[1:3]) + 2


def test_classical_range_rises_where_detail_is_lacking():
    scene = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    scene[..., :32] = 0.5 + 0.1 * (scene[..., :32] - 0.5)
    log_depth = estimate_log_depth(scene)
    assert log_depth[..., :6].min() > 0 > log_depth[..., 10:].max()
