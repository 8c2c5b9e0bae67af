import math

import cv2
import numpy as np
import pytest
import torch

from uw_enhance import physics
from uw_training.cli import main
from uw_training.data.datasets import read_pairs
from uw_training.data.domain_randomization import sample_dark_ramps
from uw_training.data.synthesis import WATER_TYPES, Water, apply_water, sample_tasks, sample_water


def test_apply_water_matches_equations_2_and_3():
    def build_pixel(*values):
        return torch.tensor(values).view(1, -1, 1, 1)

    coefficients = (0.4, 0.2, 0.1)
    water = Water(
        build_pixel(*coefficients),
        build_pixel(5.0),
        build_pixel(0.8),
        build_pixel(0.25),
        build_pixel(0.9),
        build_pixel(0.5, 0.0),
        build_pixel(0.5),
        build_pixel(1.1),
    )
    sample = apply_water(build_pixel(0.6, 0.6, 0.6), build_pixel(2.0), water)
    for channel, attenuation in enumerate(coefficients):
        t = math.exp(-2 * attenuation)
        light = 0.25 * 0.8 * math.exp(-5 * attenuation) + 0.75 * 0.9 * math.exp(-0.5) * t
        background = 1.1 * light * 0.1 / attenuation
        expected = t * 0.6 * light / 0.8 + background * (1 - t), 0.6, t, background
        assert [tensor[0, channel].item() for tensor in sample] == pytest.approx(expected, rel=1e-5)


def test_tasks_are_seeded_and_within_the_ranges_of_table_2():
    tasks = sample_tasks(0)
    assert all(map(torch.equal, tasks, sample_tasks(0)))
    assert not torch.equal(tasks.depth_m, sample_tasks(1).depth_m)
    assert (len(tasks.depth_m.unique()), len(tasks.attenuation.unique(dim=0))) == (27, 9)
    assert tasks.attenuation[0].flatten().tolist() == pytest.approx([0.217, 0.040, 0.018], abs=1e-3)
    assert 5 <= tasks.depth_m.min() < tasks.depth_m.max() <= 20
    for tensor in apply_water(torch.rand(27, 3, 8, 9), torch.rand(27, 1, 8, 9) * 30, tasks):
        assert tensor.shape == (27, 3, 8, 9)
        assert 0 <= tensor.min() <= tensor.max() <= 1


@pytest.mark.parametrize(
    ("name", "order"), [("I", "bgr"), ("B", "bgr"), ("G", "gbr"), ("Y", "rgb")]
)
def test_background_light_has_the_hue_of_the_water_type(name, order):
    water = sample_water([name], np.random.default_rng(0))
    light = apply_water(
        torch.ones(1, 3, 1, 1), torch.full((1, 1, 1, 1), 4.0), water
    ).background_light
    assert "".join("rgb"[index] for index in light.flatten().argsort(descending=True)) == order


def test_priors_recover_known_haze_parameters():
    scene = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    scene[..., ::3, ::3] = 0
    transmission = torch.full((1, 1, 64, 64), 0.6)
    transmission[..., :16, :] = 0
    light = torch.tensor([0.1, 0.6, 0.7]).view(1, 3, 1, 1)
    image = physics.form_image(scene, transmission, light)
    assert torch.allclose(physics.estimate_background_light(image), light)
    assert torch.allclose(
        physics.estimate_dark_channel_transmission(image, light)[..., 20:, :], torch.tensor(0.6)
    )


def test_synthesize_writes_a_readable_dataset(data_directory, tmp_path):
    arguments = [
        "synthesize",
        str(data_directory / "nyu/train"),
        str(tmp_path / "dataset"),
        "--limit",
        "2",
    ]
    assert main(arguments) == 0
    assert len(list(read_pairs(tmp_path / "dataset"))) == 2 * len(WATER_TYPES)
    assert (
        cv2.imread(str(tmp_path / "dataset/transmission/0_Y.png"), cv2.IMREAD_UNCHANGED).dtype
        == np.uint16
    )
    assert cv2.imread(str(tmp_path / "dataset/water_types.png")).shape[1] == 1920
    assert main(arguments) == 1


def test_dark_ramps_are_dim_and_reach_black():
    cells = torch.nn.functional.avg_pool2d(sample_dark_ramps(16, 64, np.random.default_rng(0)), 8)
    darkest, brightest = cells.amin((1, 2, 3)), cells.amax((1, 2, 3))
    assert darkest.max() < 0.06
    assert brightest.max() < 0.35
    assert (brightest - darkest).min() > 0.02
