import numpy as np
import pytest
import torch
from capture_check import CaptureCheck

from benchmarks.detection_data import HEIGHT, WIDTH, Dataset, split_images
from benchmarks.detection_results import select_setting
from uw_enhance.quality.average_precision import Box


@pytest.fixture
def training():
    pytest.importorskip("torchvision")
    from benchmarks import detection_training

    return detection_training


def test_validation_excludes_test_images_and_neighbors_of_training_images():
    is_test, greenness = np.arange(500) >= 400, np.sin(np.arange(500) / 15)
    splits = split_images(is_test, greenness)
    for split in splits.values():
        assert not is_test[[*split.training, *split.validation]].any()
        assert is_test[split.test].all()
        assert np.abs(split.validation[:, None] - split.training).min() == 5
    training, validation, test = splits["greener"]
    assert len(training) == 160
    assert greenness[training].max() < greenness[[*validation, *test]].min()


@pytest.mark.parametrize(
    ("greener", "same", "expected"),
    [
        ((35, 36), (40, 40), (("mix", "mix"), True)),
        ((33, 38), (40, 40), (("mix", "mix"), False)),
        ((35, 36), (39, 40), (("enhanced", "enhanced"), False)),
    ],
)
def test_selection_needs_only_validation_scores_and_rejects_a_loss(greener, same, expected):
    scores = {
        "greener": {"raw": (30, 31), "enhanced": (32, 33), "mix": greener},
        "same": {"raw": (40, 40), "enhanced": (41, 40), "mix": same},
    }
    results = [
        {"water": water, "training_set": name, "validation": {name: {"ap50": score}}}
        for water, rows in scores.items()
        for name, seeds in rows.items()
        for score in seeds
    ]
    assert select_setting(results) == expected


def test_cropped_boxes_cover_the_cropped_objects(training):
    images = torch.zeros(8, HEIGHT, WIDTH, 3, dtype=torch.uint8)
    images[:, 120:150, 230:290] = 255
    corners = torch.tensor([[230.0, 120, 290, 150], [0, 0, 0, 0]]).expand(8, 2, 4)
    parameters = torch.from_numpy(training.sample_batches([0], np.arange(1), (1, 8), 0)[0])
    centers, sizes, is_visible = training.crop_boxes(corners, parameters)
    assert not is_visible[:, 1].any()
    assert set(parameters[is_visible[:, 0], 4].sign().tolist()) == {-1, 1}
    crops = training.crop_images(images, parameters)
    for index in is_visible[:, 0].nonzero()[:, 0]:
        points = (crops[index, 0].T > 0.3).nonzero()
        low, high = points.amin(0), points.amax(0) + 1
        assert (centers[index, 0] - (low + high) / 2).abs().max() < 1
        assert (sizes[index, 0] - (high - low)).abs().max() < 2


@pytest.mark.slow
def test_training_step_never_accesses_the_host(training):
    dataset = Dataset([], [[Box((100, 50, 400, 250), 1)]], np.zeros(1, bool), ["a", "b"])
    images = np.random.default_rng(0).integers(0, 256, (1, 1, HEIGHT, WIDTH, 3), np.uint8)
    trainer = training.Trainer(dataset, images, None, 2, "cpu")
    trainer.run_step()  # creates the optimizer's state, as before a capture
    with CaptureCheck():
        trainer.run_step()
    assert all(parameter.grad.isfinite().all() for parameter in trainer.detector.parameters())
