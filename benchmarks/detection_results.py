"""Scoring the detection benchmark's runs, and summarizing them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.common import print_row
from uw_enhance.atomic_io import atomic_output
from uw_enhance.frame import FloatArray
from uw_enhance.quality.average_precision import Box, Evaluation

type Result = dict[str, Any]
type Setting = tuple[str, str]  # the training set's name, and the version that the detector runs on

_RAW, _DEFAULT = ("raw", "raw"), ("enhanced", "enhanced")
_CLEAR_MARGIN = 1.0  # points of AP50


def write_result(
    path: Path,
    result: Result,
    labels: Mapping[str, Sequence[Sequence[Box]]],
    detections: Mapping[tuple[str, str], FloatArray],
) -> None:
    """Score the `detections` of each split and version, and write them with `result` as JSON."""
    scores: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for (split, version), images in detections.items():
        boxes = [
            [Box(row[:4], int(row[4]), row[5]) for row in rows if row[5] > 0]
            for rows in images.tolist()
        ]
        evaluation = Evaluation(labels[split], boxes)
        scores[split][version] = {"ap50": evaluation.ap50, "ap": evaluation.ap}
    with atomic_output(path) as partial:
        partial.write_text(json.dumps(result | scores, indent=1))
    print(path.stem, {name: round(row["ap50"], 1) for name, row in scores["validation"].items()})


def read_results(directory: Path) -> list[Result]:
    return [json.loads(path.read_bytes()) for path in sorted(directory.glob("*_seed*.json"))]


def collect_scores(
    results: Sequence[Result], water: str, split: str, metric: str = "ap50"
) -> dict[Setting, list[float]]:
    """Return each setting's score for each seed."""
    scores = defaultdict(list)
    for result in results:
        if result["water"] == water:
            for version, row in result[split].items():
                scores[result["training_set"], version].append(row[metric])
    return dict(scores)


def select_setting(results: Sequence[Result]) -> tuple[Setting, bool] | None:
    """Choose from the validation scores alone. Return None if a reference run is missing.

    Returns:
        The setting with the best AP50 in greener water, among those that match or exceed raw
        frames in the same water; and whether it is clearly better than the default, which means
        that its worst seed exceeds the default's best seed by a point.
    """
    greener, same = (collect_scores(results, water, "validation") for water in ("greener", "same"))
    complete = [setting for setting in greener if setting in same]
    if _RAW not in complete or _DEFAULT not in complete:
        return None
    eligible = [setting for setting in complete if fmean(same[setting]) >= fmean(same[_RAW])]
    best = max(eligible, key=lambda setting: fmean(greener[setting]))
    return best, min(greener[best]) >= max(greener[_DEFAULT]) + _CLEAR_MARGIN


def print_summary(results: Sequence[Result]) -> None:
    """Print a Markdown table of the mean and each seed's score, and the selected setting."""
    columns = {
        f"{water}, {split} {metric.upper()}": collect_scores(results, water, split, metric)
        for split, metric in (("validation", "ap50"), ("test", "ap50"), ("test", "ap"))
        for water in ("greener", "same")
    }
    print_row("Trained on", "Run on", *columns)
    print_row(*["---"] * (2 + len(columns)))
    for setting in sorted({setting for column in columns.values() for setting in column}):
        cells = [
            f"{fmean(scores):.1f} ({', '.join(f'{score:.1f}' for score in scores)})"
            if (scores := column.get(setting))
            else ""
            for column in columns.values()
        ]
        print_row(*setting, *cells)
    if selection := select_setting(results):
        (training_set, version), is_clearly_better = selection
        print(f"Selected on validation: train on {training_set}, and run on {version}.")
        print(f"Clearly better than the default setting: {is_clearly_better}")
