"""COCO's average precision, from pycocotools, and its value on resampled images."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

MAX_DETECTIONS = 100  # per image and class, as in COCO
_MAX_ARRAY_SIZE = 1 << 22  # resamples × detections that are held at once


class Box(NamedTuple):
    """A labelled or detected object."""

    corners: Sequence[float]  # x1, y1, x2, y2 in pixels
    class_index: int
    confidence: float = 1.0
    is_crowd: bool = False  # a labelled region in which detections are ignored


def _build_dataset(images: Sequence[Sequence[Box]], class_count: int) -> COCO:
    indexed = ((index, box) for index, boxes in enumerate(images) for box in boxes)
    annotations = []
    for number, (image_index, box) in enumerate(indexed, 1):  # COCOeval reads id 0 as no match
        left, top, right, bottom = box.corners
        annotations.append(
            {
                "id": number,
                "image_id": image_index,
                "category_id": box.class_index,
                "bbox": [left, top, right - left, bottom - top],
                "area": 0,
                "score": box.confidence,
                "iscrowd": box.is_crowd,
            }
        )
    dataset = COCO()
    vars(dataset)["dataset"] = {
        "images": [{"id": index} for index in range(len(images))],
        "categories": [{"id": index} for index in range(class_count)],
        "annotations": annotations,
    }
    dataset.createIndex()
    return dataset


class Evaluation:
    """Matches each image's `detections` to its `labels`, which must contain at least one object.

    Attributes:
        ap50: The average precision at an IoU of 0.5, in percent, averaged over labelled classes.
        ap: The same, averaged over IoU thresholds from 0.5 to 0.95.
    """

    def __init__(
        self, labels: Sequence[Sequence[Box]], detections: Sequence[Sequence[Box]]
    ) -> None:
        class_count = 1 + max(box.class_index for boxes in labels for box in boxes)
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress
            datasets = (_build_dataset(images, class_count) for images in (labels, detections))
            self._coco = COCOeval(next(datasets), next(datasets), "bbox")
            self._coco.params.areaRng = self._coco.params.areaRng[:1]  # objects of every size
            self._coco.params.maxDets = [MAX_DETECTIONS]
            self._coco.evaluate()
            self._coco.accumulate()
        # IoU threshold × recall × class. The precision of a class without labels is -1.
        precision: NDArray[np.float64] = self._coco.eval["precision"][..., 0, 0]
        percent = 100 * precision[..., precision[0, 0] >= 0]
        self.ap50, self.ap = float(percent[0].mean()), float(percent.mean())

    def resample_scores(self, weights: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return AP50 and AP as 2×resamples; NaN for a resample without labels.

        `weights` is resamples×images: how often each image occurs. The result equals that of
        pycocotools on the repeated images, but reuses the matches and is vectorized.
        """
        by_class = defaultdict(list)
        for matches in filter(None, self._coco.evalImgs):
            by_class[matches["category_id"]].append(matches)
        scores = np.array([self._resample_class(images, weights) for images in by_class.values()])
        is_labelled = ~np.isnan(scores)
        with np.errstate(invalid="ignore"):
            percent = 100 * np.nansum(scores, 0) / is_labelled.sum(0)
        return np.stack([percent[:, 0], percent.mean(1)])

    def _resample_class(
        self, images: Sequence[dict[str, Any]], weights: NDArray[np.int32]
    ) -> NDArray[np.float64]:
        """Return resamples×IoU thresholds of AP for the matches of one class in `images`."""
        indices = [image["image_id"] for image in images]
        label_counts = weights[:, indices] @ [np.sum(image["gtIgnore"] == 0) for image in images]
        order = np.argsort(-np.hstack([image["dtScores"] for image in images]), kind="stable")
        sources = np.repeat(indices, [len(image["dtScores"]) for image in images])[order]
        is_matched, is_ignored = (
            np.hstack([image[key] for image in images])[:, order] > 0
            for key in ("dtMatches", "dtIgnore")
        )
        recall_thresholds = self._coco.params.recThrs
        scores = np.zeros((len(weights), len(is_matched)))
        chunk_size = max(1, _MAX_ARRAY_SIZE // max(1, len(sources)))
        for start in range(0, len(weights), chunk_size):
            chunk = slice(start, start + chunk_size)
            counts = weights[chunk][:, sources]
            totals = counts.cumsum(1, dtype=np.int32)
            for index, (matched, ignored) in enumerate(zip(is_matched, is_ignored, strict=True)):
                # Recall changes only at a true positive, and precision peaks there.
                positions = np.flatnonzero(matched & ~ignored)
                hits = counts[:, positions].cumsum(1)
                ignored_totals = np.pad(counts[:, ignored].cumsum(1), ((0, 0), (1, 0)))
                ranks = totals[:, positions] - ignored_totals[:, ignored.cumsum()[positions]]
                precision = np.maximum.accumulate((hits / ranks.clip(1))[:, ::-1], 1)[:, ::-1]
                recall = hits / label_counts[chunk, None].clip(1)
                reached = np.searchsorted(recall_thresholds, recall, "right")
                scores[chunk, index] = (precision * np.diff(reached, prepend=0)).sum(1)
        return np.where(label_counts[:, None] > 0, scores / len(recall_thresholds), np.nan)
