import numpy as np
import pytest

from uw_enhance.quality import average_precision, bootstrap
from uw_enhance.quality.average_precision import Box, Evaluation


def generate_images(image_count):
    """Return labels with some crowds, and noisy detections with false positives."""
    random, labels, detections = np.random.default_rng(0), [], []
    for _ in range(image_count):
        origins = random.uniform(0, 200, (random.integers(6), 2))
        boxes = [
            Box([*origin, *origin + 30], random.integers(3), is_crowd=random.random() < 0.2)
            for origin in origins
        ]
        labels.append(boxes)
        detections.append(
            [
                Box(box.corners + random.normal(0, 3, 4), box.class_index, random.random())
                for box in boxes * 2
            ]
        )
    return labels, detections


def test_scores_of_a_known_ranking():
    # A false positive, then both objects at an IoU of 0.72: the precision is 2/3 up to IoU 0.7.
    labels = [[Box((0, 0, 100, 10), 1)], [Box((0, 0, 100, 10), 1)], []]
    detections = [[Box((0, 0, 72, 10), 1, score)] for score in (0.5, 0.4, 0.9)]
    evaluation = Evaluation(labels, detections)
    assert (evaluation.ap50, evaluation.ap) == pytest.approx((200 / 3, 100 / 3))


def test_scores_are_zero_without_detections():
    evaluation = Evaluation([[Box((0, 0, 9, 9), 0)], []], [[], []])
    assert (evaluation.ap50, evaluation.ap) == (0, 0)
    scores = evaluation.resample_scores(np.array([[1, 1], [0, 2]], np.int32))
    np.testing.assert_array_equal(scores, [[0, np.nan], [0, np.nan]])


def test_resampled_scores_equal_pycocotools_on_repeated_images(monkeypatch):
    monkeypatch.setattr(average_precision, "_MAX_ARRAY_SIZE", 100)
    labels, detections = generate_images(12)
    weights = np.vstack([bootstrap.sample_weights(12)[:8], 12 * np.eye(12, dtype=np.int32)[:1]])
    for row, scores in zip(
        weights, Evaluation(labels, detections).resample_scores(weights).T, strict=True
    ):
        indices = np.repeat(np.arange(12), row)
        expected = Evaluation(*([images[i] for i in indices] for images in (labels, detections)))
        assert scores == pytest.approx([expected.ap50, expected.ap])


@pytest.mark.parametrize("repeat_count", [1, 5])
def test_interval_covers_the_mean_of_correlated_frames(repeat_count):
    frames = np.random.default_rng(0).normal(size=(400 // repeat_count, 300))
    means = bootstrap.sample_weights(400) @ frames.repeat(repeat_count, 0) / 400
    intervals = np.array([bootstrap.compute_interval(column) for column in means.T])
    assert 0.88 < np.mean(intervals.prod(1) < 0) < 0.99
