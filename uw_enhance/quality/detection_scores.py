"""Scoring a detector against annotations, on each version of the same images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uw_enhance.errors import InputError
from uw_enhance.quality import bootstrap
from uw_enhance.quality.annotations import Annotations
from uw_enhance.quality.average_precision import Box, Evaluation
from uw_enhance.quality.detection import Detection, Detector


def _normalize_name(name: str) -> str:
    return name.strip().casefold()


def _map_classes(annotations: Annotations, detector: Detector) -> dict[str, int]:
    """Return the class index in `annotations` for each normalized label of `detector`.

    Names are matched if both have them. Otherwise, an ONNX model's classes are matched in order,
    and a function's numbers are the annotations' own.
    """
    model, class_count = detector.model, len(annotations.class_ids)
    by_name = {_normalize_name(name): index for index, name in enumerate(annotations.class_names)}
    if model is None:
        by_id = {str(class_id): index for index, class_id in enumerate(annotations.class_ids)}
        return by_id | by_name | ({"": 0} if class_count == 1 else {})
    if model.class_names and by_name:
        names = map(_normalize_name, model.class_names)
        return {name: by_name[name] for name in names if name in by_name}
    # Without names, the annotations' last classes may have no object in these images.
    if (
        model.class_count
        and (model.class_count != class_count)
        and (by_name or model.class_count < class_count)
    ):
        raise InputError(
            f"{annotations.path} has {class_count} classes, but the detector {detector.name} has "
            f"{model.class_count}, and they cannot be matched by name"
        )
    labels = model.class_names or map(str, range(class_count))
    return {_normalize_name(label): index for index, label in enumerate(labels)}


class DetectionScorer:
    """Collects each image's labels and detections, and computes AP50 and AP for each version.

    Raises:
        InputError: The classes of `detector` do not match those of `annotations`.
    """

    def __init__(self, annotations: Annotations, detector: Detector) -> None:
        self._annotations, self._detector = annotations, detector
        self._class_indices = _map_classes(annotations, detector)
        self._scored_classes = set(self._class_indices.values())
        self._labels: list[list[Box]] = []
        self._detections: dict[str, list[list[Box]]] = defaultdict(list)
        self._detected_labels: set[str] = set()
        boxes = (box for row in annotations.boxes.values() for box in row)
        self._labelled_classes = {box.class_index for box in boxes}
        if detector.model and not self._scored_classes & self._labelled_classes:
            raise self._reject_labels(detector.model.class_names)

    def _get_class_name(self, index: int) -> str:
        names = self._annotations.class_names
        return names[index] if names else str(index)

    def _reject_labels(self, labels: Sequence[str]) -> InputError:
        annotations = self._annotations
        classes = dict(zip(annotations.class_ids[:10], annotations.class_names, strict=False))
        described = classes or "only numbers, which a classes.txt would name"
        return InputError(
            f"the detector's classes {list(labels[:10])} do not match those of "
            f"{annotations.path}: {described}"
        )

    def add_image(
        self, name: str, shape: tuple[int, ...], detections: Mapping[str, Sequence[Detection]]
    ) -> list[Box]:
        """Add each version's `detections` in image `name` of H×W×3 `shape`. Return its labels."""
        labels = self._annotations.get_boxes(name, shape[1], shape[0])
        self._labels.append([box for box in labels if box.class_index in self._scored_classes])
        for version, items in detections.items():
            self._detected_labels.update(item["label"] for item in items)
            if not np.isfinite([[*item["box"], item["confidence"]] for item in items]).all():
                raise InputError(f"the detector returned NaN or infinity for '{name}'")
            indices = (self._class_indices.get(_normalize_name(item["label"])) for item in items)
            self._detections[version].append(
                [
                    Box(item["box"], index, item["confidence"])
                    for item, index in zip(items, indices, strict=True)
                    if index is not None
                ]
            )
        return self._labels[-1]

    def compute_scores(self) -> dict[str, Any]:
        """Return the `labels` section of the report. Scores are in percent."""
        unknown = {
            label
            for label in self._detected_labels
            if _normalize_name(label) not in self._class_indices
        }
        # A function that counts from 0, where the ids start at 1, would shift every class.
        is_shifted = "0" in unknown and self._detector.model is None
        if is_shifted or (unknown and unknown == self._detected_labels):
            raise self._reject_labels(sorted(self._detected_labels))
        object_count = sum(not box.is_crowd for boxes in self._labels for box in boxes)
        if not object_count:
            raise InputError(f"{self._annotations.path} has no object in the measured images")
        unscored = sorted(self._labelled_classes - self._scored_classes)
        return {
            "name": self._annotations.path.resolve().name,
            "image_count": len(self._labels),
            "object_count": object_count,
            "images_without_file": self._annotations.unlabelled_count,
            "classes_not_in_detector": [self._get_class_name(index) for index in unscored],
            "classes_not_in_labels": sorted(unknown),
            "versions": self._score_versions(),
        }

    def _score_versions(self) -> dict[str, dict[str, Any]]:
        has_intervals = len(self._labels) >= bootstrap.MIN_FRAME_COUNT
        weights = bootstrap.sample_weights(len(self._labels))
        scores: dict[str, dict[str, Any]] = {}
        resampled = {}
        for version, detections in self._detections.items():  # raw is first
            evaluation = Evaluation(self._labels, detections)
            resampled[version] = evaluation.resample_scores(weights)
            row = scores.setdefault(version, {})
            changes = resampled[version] - resampled["raw"]
            for index, (key, value) in enumerate(
                (("ap50", evaluation.ap50), ("ap", evaluation.ap))
            ):
                row[key] = value
                row[f"{key}_change"] = value - scores["raw"][key]
                for name, values in ((key, resampled[version]), (f"{key}_change", changes)):
                    interval = bootstrap.compute_interval(values[index]) if has_intervals else None
                    row[f"{name}_interval"] = interval
        return scores
