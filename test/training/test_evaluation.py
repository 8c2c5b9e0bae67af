import csv
import io
import json
import os
import shutil

import cv2
import numpy as np
import pytest
from skimage import data

from uw_enhance import Result
from uw_enhance.quality.metrics import compute_psnr
from uw_training.cli import main
from uw_training.data.datasets import read_pairs
from uw_training.data.synthetic_dataset import synthesize_dataset
from uw_training.evaluation import EVALUATION_SEED, compute_mean_row, resize_to_map, score_maps


def run_evaluate(directory, output, *options):
    assert (
        main(["evaluate", str(directory), "--output", str(output), "--device", "cpu", *options])
        == 0
    )
    return output.read_text()


def test_pairs_are_scored_through_the_public_interface(data_directory, lite, tmp_path, capsys):
    directory = data_directory / "uieb/train"
    result = json.loads(run_evaluate(directory, tmp_path / "scores.json"))
    expected = [
        compute_psnr(lite(pair.raw).image, pair.reference) for pair in read_pairs(directory)
    ]
    assert [row["psnr"] for row in result["images"]] == expected
    assert result["mean"]["psnr"] == pytest.approx(np.mean(expected))
    assert {"ssim", "mse", "uiqm", "uicm", "uciqe", "chroma_std"} < result["mean"].keys()
    assert result["mean"]["uciqe_papers"] > result["mean"]["uciqe"]
    assert f"{np.mean(expected):.4f}" in capsys.readouterr().out.splitlines()[-1]


def test_csv_escapes_names_that_look_like_formulas(data_directory, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(data_directory / "uieb/train/raw/0.png", tmp_path / "in/=SUM(1,2).png")
    rows = list(csv.DictReader(run_evaluate(tmp_path / "in", tmp_path / "scores.csv").splitlines()))
    assert [row["name"] for row in rows] == ["'=SUM(1,2).png", "mean"]


def write_rgbd(directory, rgb, disparity):
    depth_mm = (192_000 / (disparity + 31)).astype("u2")
    for name, pixels in (("rgb", rgb[..., ::-1]), ("depth", depth_mm)):
        (directory / name).mkdir()
        cv2.imwrite(str(directory / name / "a.png"), pixels)


def test_map_errors_use_the_ground_truth(stereo, tmp_path):
    write_rgbd(tmp_path, data.stereo_motorcycle()[0], stereo[2])
    samples = [sample for _, sample in synthesize_dataset(tmp_path, EVALUATION_SEED)]
    results = (
        Result(
            None, resize_to_map(sample.transmission), resize_to_map(sample.background_light) + 0.1
        )
        for sample in samples
    )
    mean = compute_mean_row(list(score_maps(lambda rgb: next(results), tmp_path)))
    assert (mean["t_error"], mean["B_error"]) == pytest.approx((0, 0.1), abs=1e-3)
    assert mean["t_constant"] > 0.1


@pytest.mark.parametrize("model", ["lite", "metaue", "mtur"])
def test_transmission_correlates_with_range(model, stereo, tmp_path):
    write_rgbd(tmp_path, stereo[0], stereo[2])
    text = run_evaluate(tmp_path, tmp_path / "range.json", "--measure", "range", "--model", model)
    mean = json.loads(text)["mean"]
    assert min(mean["upright"], mean["upside_down"]) > 0.4


def test_evaluate_prints_an_undecodable_file_name(data_directory, tmp_path, monkeypatch):
    shutil.copy(data_directory / "uieb/train/raw/0.png", tmp_path / os.fsdecode(b"K\xfcste.png"))
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), "utf-8"))
    assert main(["evaluate", str(tmp_path), "--device", "cpu"]) == 0
    stdout.seek(0)
    assert "K\\udcfcste.png" in stdout.read()
