"""Deciding whether each version helps or hurts detection, feature tracking and stability."""

from typing import Any, NamedTuple, TypedDict

import numpy as np

from uw_enhance.quality import bootstrap

TASK_TITLES = {"detection": "Detection", "tracking": "Feature tracking", "stability": "Stability"}
_MIN_AP50_CHANGE = 0.5  # points


class Verdict(TypedDict):
    """The effect of one version on one task, relative to raw frames. The fields are report keys."""

    outcome: str  # helps, hurts, no measurable difference, or not measured
    reason: str


class _FrameMetric(NamedTuple):
    key: str
    title: str
    decimals: int
    direction: int  # 1 if higher is better, -1 if lower is
    min_change: float
    min_relative_change: float


_MATCHES = _FrameMetric("inlier_matches", "matches per frame", 0, 1, 5, 0.05)
_FLUCTUATION = _FrameMetric("color_fluctuation", "color fluctuation in levels", 1, -1, 0.5, 0.1)


def _build_verdict(
    title: str,
    values: tuple[float, float],
    interval: list[float],
    min_change: float,
    decimals: int = 1,
    direction: int = 1,
) -> Verdict:
    """Judge the raw and the enhanced value, given the confidence `interval` of their difference."""
    (raw, enhanced), (low, high) = values, interval
    outcome = "no measurable difference"
    if abs(enhanced - raw) >= min_change and low * high > 0:
        outcome = "helps" if direction * (enhanced - raw) > 0 else "hurts"
    signed = f"+z.{decimals}f"
    change = f"{enhanced - raw:{signed}}, 95% interval {low:{signed}} to {high:{signed}}"
    reason = f"{title}: {raw:.{decimals}f} raw, {enhanced:.{decimals}f} enhanced ({change})"
    return Verdict(outcome=outcome, reason=reason)


def _omit_verdict(reason: str) -> Verdict:
    return Verdict(outcome="not measured", reason=reason)


def _judge_detection(report: dict[str, Any], name: str) -> Verdict:
    if report["labels"] is None:
        return _omit_verdict("needs --detector and --labels")
    scores = report["labels"]["versions"]
    if not any(row["ap50"] for row in scores.values()):
        return _omit_verdict("no detection matches a label in any version: check the boxes")
    if (interval := scores[name]["ap50_change_interval"]) is None:
        return _omit_verdict(f"needs at least {bootstrap.MIN_FRAME_COUNT} images")
    values = scores["raw"]["ap50"], scores[name]["ap50"]
    return _build_verdict("AP50", values, interval, _MIN_AP50_CHANGE)


def _judge_frames(report: dict[str, Any], name: str, metric: _FrameMetric) -> Verdict:
    raw, enhanced = (
        np.array([row[metric.key] for row in rows if row[metric.key] is not None], float)
        for rows in (report["versions"][version]["frames"] for version in ("raw", name))
    )
    if len(raw) < bootstrap.MIN_FRAME_COUNT:
        if len(raw):
            return _omit_verdict("needs more consecutive frames")
        return _omit_verdict("needs a video, a bag or --rate-hz")
    changes = bootstrap.sample_weights(len(raw)) @ (enhanced - raw) / len(raw)
    return _build_verdict(
        metric.title,
        (raw.mean(), enhanced.mean()),
        bootstrap.compute_interval(changes),
        max(metric.min_change, metric.min_relative_change * raw.mean()),
        metric.decimals,
        metric.direction,
    )


def judge_versions(report: dict[str, Any]) -> dict[str, dict[str, Verdict]]:
    """Return a verdict for each enhanced version in `report`, and each key of `TASK_TITLES`.

    A version helps or hurts if the confidence interval of its change excludes zero, and the
    change is large enough to matter.
    """
    return {
        name: {
            "detection": _judge_detection(report, name),
            "tracking": _judge_frames(report, name, _MATCHES),
            "stability": _judge_frames(report, name, _FLUCTUATION),
        }
        for name in report["versions"]
        if name != "raw"
    }
