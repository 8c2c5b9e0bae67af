"""Measuring the raw input, the baseline and any number of models on the same frames."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from uw_enhance.enhancer import Enhancer
from uw_enhance.errors import InputError
from uw_enhance.frame import FloatArray, ImageArray
from uw_enhance.media.frame_sampler import FrameSampler, SampledFrame
from uw_enhance.media.image_io import find_files, read_rgb
from uw_enhance.media.visualization import downscale_to_width
from uw_enhance.quality import metrics
from uw_enhance.quality.annotations import Annotations
from uw_enhance.quality.average_precision import Box
from uw_enhance.quality.baseline import apply_gray_world_clahe
from uw_enhance.quality.detection import DEFAULT_MIN_CONFIDENCE, Detection, Detector
from uw_enhance.quality.detection_scores import DetectionScorer
from uw_enhance.quality.flicker import ColorFluctuation, Flicker
from uw_enhance.quality.tracking import Tracker
from uw_enhance.quality.verdicts import judge_versions

_WORKING_WIDTH = 640  # the maximum width for UIQM, UCIQE and features, in pixels
_EXAMPLE_WIDTH, _EXAMPLE_COUNT = 1280, 6


class View(NamedTuple):
    """One version of an example frame. report.html reads the fields by name."""

    image: ImageArray  # uint8 RGB
    maps: tuple[FloatArray, FloatArray] | None  # a model's transmission and background light
    detections: list[Detection]  # those with at least the report's `min_confidence`


class Example(NamedTuple):
    """A frame that the report displays: its name, its full H×W×3 shape, and a view per version."""

    name: str
    shape: tuple[int, ...]
    views: dict[str, View]
    labels: list[Box]


@dataclass
class _Version:
    """Accumulates the metrics of one version of the input: raw, baseline, or a model's output."""

    name: str
    enhancer: Enhancer | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)  # the metrics of each frame
    _flickers: list[float] = field(default_factory=list)
    _track_lengths: list[float] = field(default_factory=list)

    def begin_segment(self) -> None:
        self._stream = self.enhancer.stream() if self.enhancer else None
        self._flicker, self._fluctuation, self._tracker = Flicker(), ColorFluctuation(), Tracker()

    def end_segment(self) -> None:
        if (flicker := self._flicker.compute_score()) is not None:
            self._flickers.append(flicker)
        self._track_lengths += self._tracker.get_track_lengths()

    def measure_frame(self, frame: SampledFrame, reference: ImageArray | None) -> View:
        image, maps, start_s = frame.rgb, None, time.perf_counter()
        if self._stream:
            result = self._stream(frame.rgb, frame.time_s)
            image, maps = result.image, (result.transmission, result.background_light)
        elif self.name == "baseline":
            image = apply_gray_world_clahe(frame.rgb)
        row: dict[str, Any] = {"frame_time_ms": 1e3 * (time.perf_counter() - start_s)}
        downscaled = downscale_to_width(image, _WORKING_WIDTH)
        row |= metrics.compute_uiqm(downscaled) | metrics.compute_uciqe(downscaled)
        if reference is not None:
            row |= metrics.compute_reference_scores(image, reference)
        row["features"], row["inlier_matches"] = self._tracker.add_frame(downscaled)
        self._flicker.add_frame(downscale_to_width(frame.rgb, _WORKING_WIDTH), downscaled)
        row["color_fluctuation"] = self._fluctuation.add_frame(downscaled)
        self.rows.append(row)
        return View(image, maps, [])

    def record_detections(self, view: View, detections: list[Detection], threshold: float) -> None:
        """Add the `detections` with a confidence of `threshold` or more to the last frame."""
        view.detections.extend(item for item in detections if not item["confidence"] < threshold)
        self.rows[-1] |= {"detections": len(view.detections), "boxes": view.detections}

    def compute_summary(self) -> dict[str, float | None]:
        """Return the median frame time, and the mean of each other metric; None without values."""
        columns: dict[str, list[float]] = defaultdict(list)
        for row in self.rows:
            for key, value in row.items():
                if key == "boxes":
                    columns["confidence"] += [detection["confidence"] for detection in value]
                elif value is not None:
                    columns[key].append(value)
        columns |= {"flicker": self._flickers, "track_length": self._track_lengths}
        means = {key: fmean(values) if values else None for key, values in columns.items()}
        return means | {"frame_time_ms": median(columns["frame_time_ms"])}


class _ReferenceIndex:
    """Finds the reference in `directory` that has an input file's name, with any suffix."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths = {path.with_suffix(""): path for path in find_files(directory)}

    def read_reference(self, frame: SampledFrame) -> ImageArray:
        exact_path = self._directory / frame.name
        path = exact_path if exact_path.is_file() else self._paths.get(exact_path.with_suffix(""))
        if path is None:
            raise InputError(f"{self._directory} has no reference for '{frame.name}'")
        reference = read_rgb(path)
        if reference.shape != frame.rgb.shape:
            raise InputError(f"{path} and {frame.name} differ in size")
        return reference


def _build_versions(enhancers: Sequence[Enhancer]) -> list[_Version]:
    versions = [_Version("raw"), _Version("baseline")]
    for number, enhancer in enumerate(enhancers, 1):
        enhancer(np.zeros((8, 8, 3), np.uint8))  # a warm-up, to keep compilation out of the timing
        name = enhancer.weights.name
        if any(version.name == name for version in versions):
            name = f"{name} ({number})"
        versions.append(_Version(name, enhancer))
    return versions


def _build_example(frame: SampledFrame, views: dict[str, View], labels: list[Box]) -> Example:
    downscaled = {
        name: view._replace(image=downscale_to_width(view.image, _EXAMPLE_WIDTH))
        for name, view in views.items()
    }
    return Example(frame.name, frame.rgb.shape, downscaled, labels)


def compare_versions(
    source: FrameSampler,
    frames: Iterable[SampledFrame],
    enhancers: Sequence[Enhancer],
    reference_directory: Path | None = None,
    detector: Detector | None = None,
    annotations: Annotations | None = None,
) -> tuple[dict[str, Any], list[Example]]:
    """Measure the raw input, the baseline and each model.

    Args:
        source: The input, which provides the path, the topic and the frame counts.
        frames: An iterable over `source`, such as a progress bar.
        enhancers: The models to measure.
        reference_directory: References for PSNR and SSIM, named as the input's images are.
        detector: A detector to run on each version of each frame.
        annotations: The labels against which `detector` is scored.

    Returns:
        The content of the JSON report, and up to six evenly spaced frames to display.
    """
    scorer = DetectionScorer(annotations, detector) if annotations and detector else None
    # Average precision needs even the least confident detections, which would hide the others.
    has_threshold = bool(scorer or (detector and detector.model))
    threshold = DEFAULT_MIN_CONFIDENCE if has_threshold else -math.inf
    versions = _build_versions(enhancers)
    references = _ReferenceIndex(reference_directory) if reference_directory else None
    rows: list[dict[str, Any]] = []
    examples: list[Example] = []
    for _, segment in groupby(frames, lambda frame: frame.segment_index):
        for version in versions:
            version.begin_segment()
        for frame in segment:
            reference = references.read_reference(frame) if references else None
            views, detections = {}, {}
            for version in versions:
                views[version.name] = view = version.measure_frame(frame, reference)
                if detector:
                    detections[version.name] = detector(view.image)
                    version.record_detections(view, detections[version.name], threshold)
            labels = scorer.add_image(frame.name, frame.rgb.shape, detections) if scorer else []
            expected_count = min(
                source.frame_count or 1 << 30, source.segment_count * source.segment_length
            )
            is_due = len(examples) * expected_count <= len(rows) * _EXAMPLE_COUNT
            if is_due and len(examples) < _EXAMPLE_COUNT:
                examples.append(_build_example(frame, views, labels))
            rows.append({"name": frame.name, "time_s": frame.time_s, "run": frame.segment_index})
        for version in versions:
            version.end_segment()
    report: dict[str, Any] = {
        "input": source.path.resolve().name,
        "topic": source.topic,
        "sampling": {
            "frames_in_input": max(source.frame_count, len(rows)),
            "frames_measured": len(rows),
            "runs": len({row["run"] for row in rows}),
            "working_width": _WORKING_WIDTH,
        },
        "detector": detector and detector.name,
        "min_confidence": threshold if has_threshold else None,
        "labels": scorer and scorer.compute_scores(),
        "problems": source.errors,
        "frames": rows,
        "versions": {
            version.name: {
                "weights_hash": version.enhancer and version.enhancer.weights.hash,
                "summary": version.compute_summary(),
                "frames": version.rows,
            }
            for version in versions
        },
    }
    return {"verdicts": judge_versions(report)} | report, examples
