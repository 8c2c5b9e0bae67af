from pathlib import Path
from types import SimpleNamespace

import pytest

from uw_enhance import InputError
from uw_enhance.quality.annotations import Annotations
from uw_enhance.quality.average_precision import Box
from uw_enhance.quality.detection_scores import DetectionScorer
from uw_enhance.quality.verdicts import judge_versions

BOXES = [Box((0, 0, 0.5, 0.5), 0), Box((0.5, 0.5, 1, 1), 1)]
COCO = Annotations(Path("a.json"), [1, 2], ["urchin", "star"], {"a": BOXES})
YOLO = Annotations(Path("labels"), range(2), [], {"a": BOXES})


def describe_model(class_count, *class_names):
    return SimpleNamespace(class_count=class_count, class_names=list(class_names))


def score_labels(annotations, model, labels):
    """Score a detector that finds both objects, and gives them `labels`."""
    scorer = DetectionScorer(annotations, SimpleNamespace(name="detector", model=model))
    detections = [
        {"box": box.corners, "confidence": 0.9, "label": label}
        for box, label in zip(BOXES, labels, strict=True)
    ]
    scorer.add_image("a", (1, 1, 3), {"raw": detections})
    return scorer.compute_scores()


@pytest.mark.parametrize(
    ("annotations", "model", "labels"),
    [
        (COCO, None, ["Urchin", "star"]),
        (COCO, None, ["1", "2"]),
        (COCO, describe_model(3, "star", "diver", "urchin"), ["urchin", "star"]),
        (COCO, describe_model(2), ["0", "1"]),
        (YOLO, None, ["0", "1"]),
        (YOLO, describe_model(3, "urchin", "star", "diver"), ["urchin", "star"]),
        (YOLO, describe_model(None), ["0", "1"]),
    ],
)
def test_classes_are_matched(annotations, model, labels):
    assert score_labels(annotations, model, labels)["versions"]["raw"]["ap"] == pytest.approx(100)


def test_unmatched_classes_are_reported():
    scores = score_labels(COCO, describe_model(2, "urchin", "diver"), ["urchin", "diver"])
    assert (scores["classes_not_in_detector"], scores["classes_not_in_labels"]) == (
        ["star"],
        ["diver"],
    )
    assert (scores["object_count"], scores["versions"]["raw"]["ap50"]) == (1, pytest.approx(100))


@pytest.mark.parametrize(
    ("annotations", "model", "labels", "cause"),
    [
        (COCO, None, ["0", "1"], "{1: 'urchin', 2: 'star'}"),
        (COCO, None, ["", ""], "do not match"),
        (COCO, describe_model(2, "cat", "dog"), ["cat", "dog"], "do not match"),
        (COCO, describe_model(80), ["0", "1"], "has 2 classes, but the detector detector has 80"),
        (YOLO, describe_model(1), ["0", "0"], "has 2 classes"),
        (YOLO, None, ["urchin", "star"], "classes.txt"),
    ],
)
def test_mismatched_classes_are_rejected(annotations, model, labels, cause):
    with pytest.raises(InputError) as error:
        score_labels(annotations, model, labels)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("key", "raw", "enhanced", "outcome"),
    [
        ("inlier_matches", [100] * 40, [150] * 40, "helps"),
        ("inlier_matches", [100] * 40, [50] * 40, "hurts"),
        ("inlier_matches", [1000] * 40, [1010] * 40, "no measurable difference"),
        ("inlier_matches", [100] * 40, [210] * 20 + [10] * 20, "no measurable difference"),
        ("inlier_matches", [100] * 9, [150] * 9, "not measured"),
        ("color_fluctuation", [3] * 40, [1] * 40, "helps"),
        ("color_fluctuation", [1] * 40, [3] * 40, "hurts"),
        ("color_fluctuation", [0.1] * 40, [0.3] * 40, "no measurable difference"),
    ],
)
def test_verdict_needs_a_significant_and_sizeable_change(key, raw, enhanced, outcome):
    empty_row = {"inlier_matches": None, "color_fluctuation": None}
    versions = {
        name: {"frames": [empty_row, *(empty_row | {key: value} for value in values)]}
        for name, values in (("raw", raw), ("lite", enhanced))
    }
    verdicts = judge_versions({"labels": None, "versions": versions})["lite"]
    assert (
        verdicts.pop("tracking" if key == "inlier_matches" else "stability")["outcome"] == outcome
    )
    assert [verdict["outcome"] for verdict in verdicts.values()] == ["not measured"] * 2
