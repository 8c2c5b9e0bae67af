"""Rendering a comparison as a self-contained HTML page, and as JSON."""

import base64
import json
import math
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import jinja2

from uw_enhance.frame import ImageArray
from uw_enhance.media.visualization import (
    render_map,
    render_transmission,
    render_transmission_legend,
)
from uw_enhance.quality.verdicts import TASK_TITLES

if TYPE_CHECKING:  # `format_json` does not need pycocotools
    from uw_enhance.quality.comparison import Example

# Each metric's heading, its number of decimals, and whether it is plotted over time.
_METRICS = {
    "psnr": ("PSNR (dB)", 2, True),
    "ssim": ("SSIM", 3, True),
    "uiqm": ("UIQM", 2, True),
    "uciqe": ("UCIQE", 3, True),
    "features": ("Features", 0, True),
    "inlier_matches": ("Matches after RANSAC", 0, True),
    "track_length": ("Track length (frames)", 2, False),
    "detections": ("Detections per frame", 2, True),
    "confidence": ("Mean confidence", 3, False),
    "flicker": ("Flicker (levels)", 2, False),
    "color_fluctuation": ("Color fluctuation (levels)", 2, True),
    "frame_time_ms": ("Frame time (ms)", 1, True),
}
_COLORS = ("#767676", "#e69f00", "#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")


def _encode_data_url(rgb: ImageArray) -> str:
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 85])
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.data).decode()


def _build_plot(report: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the range of metric `key`, and each version's SVG path in the unit square.

    Segments are adjacent on the x axis, and are not connected. `key` must have at least one value.
    """
    series = {
        name: [row.get(key) for row in version["frames"]]
        for name, version in report["versions"].items()
    }
    known = [value for values in series.values() for value in values if value is not None]
    low, high, frames = min(known), max(known), report["frames"]
    paths = {}
    for name, values in series.items():
        commands: list[str] = []
        for index, value in enumerate(values):
            if value is not None:
                is_connected = commands and frames[index]["run"] == frames[index - 1]["run"]
                x, y = index / max(1, len(frames) - 1), 1 - (value - low) / (high - low or 1)
                commands.append(f"{'L' if is_connected else 'M'}{x:.4f} {y:.4f}h0")
        paths[name] = "".join(commands)
    return {"low": low, "high": high, "paths": paths}


def _sanitize_json(value: object) -> Any:
    """Replace non-finite floats with None, and undecodable bytes in file names with "?"."""
    if isinstance(value, dict):
        return {_sanitize_json(key): _sanitize_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sanitize_json(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_json(report: object) -> str:
    """Return `report` as JSON that can be encoded as UTF-8. NaN and infinity become null."""
    return json.dumps(_sanitize_json(report), indent=1)


def render_html(report: dict[str, Any], examples: list["Example"]) -> str:
    """Return the HTML page for `report` and `examples`, which are a comparison's results."""
    report = _sanitize_json(report)
    summaries = [version["summary"] for version in report["versions"].values()]
    columns = {
        key: column
        for key, column in _METRICS.items()
        if any(summary.get(key) is not None for summary in summaries)
    }
    plots = {key: _build_plot(report, key) for key, (*_, has_plot) in columns.items() if has_plot}
    colors = dict(zip(report["versions"], cycle(_COLORS), strict=False))
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "data_url": _encode_data_url,
        "transmission": render_transmission,
        "light": render_map,
    }
    environment.globals |= {"tasks": TASK_TITLES, "legend": render_transmission_legend(8)}
    template = environment.get_template("report.html")
    page = template.render(report, columns=columns, plots=plots, colors=colors, examples=examples)
    return str(_sanitize_json(page))
