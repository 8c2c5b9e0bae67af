"""Scores of a model on raw frames, without references.

Images are H×W×3 uint8 RGB. docs/adaptation.md defines each score.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_enhance.enhancer import Enhancer
from uw_enhance.frame import FloatArray, ImageArray
from uw_enhance.quality import metrics, sanity_checks, stability
from uw_enhance.quality.tracking import Tracker

Scores = dict[str, NDArray[np.float64]]  # by name, with one value per frame
_COLOR_GRID_SIZE = 24
_VIEW_ANGLE_DEGREES, _VIEW_ZOOM, _VIEW_NOISE_LEVELS = 6, 1.2, 2


def _compute_chroma(image: ImageArray) -> FloatArray:
    """Return CIELab's a and b, K×2, for the cells of a coarse grid."""
    size = _COLOR_GRID_SIZE, _COLOR_GRID_SIZE
    cells = cv2.resize(image.astype(np.float32) / 255, size, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(cells, cv2.COLOR_RGB2Lab), np.float32).reshape(-1, 3)[:, 1:]


def compute_color_scores(raw: ImageArray, enhanced: ImageArray) -> dict[str, float]:
    """Return the color cast, the false color and the color variety of `enhanced`, in ΔE."""
    raw_chroma, chroma = _compute_chroma(raw), _compute_chroma(enhanced)
    hues = raw_chroma / np.maximum(np.linalg.norm(raw_chroma, axis=1, keepdims=True), 1e-3)
    supported = hues * (chroma * hues).sum(1, keepdims=True).clip(min=0)
    return {
        "color cast": float(np.linalg.norm(chroma.mean(0))),
        "false color": float(np.linalg.norm(chroma - supported, axis=1).mean()),
        "color variety": float(np.sqrt(max(0, np.linalg.eigvalsh(np.cov(chroma.T))[0]))),
    }


def compute_new_color(original: ImageArray, adapted: ImageArray) -> float:
    """Return the 95th percentile of the ΔE from the chromas between neutral and `original`'s."""
    before, after = _compute_chroma(original), _compute_chroma(adapted)
    scale = (after * before).sum(1) / (np.square(before).sum(1) + 1e-6)
    distances = np.linalg.norm(after - scale.clip(0, 1)[:, None] * before, axis=1)
    return float(np.percentile(distances, 95))


def _simulate_next_view(raw: ImageArray) -> ImageArray:
    """Return `raw` after a rotation and a zoom, with new sensor noise."""
    height, width = raw.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), _VIEW_ANGLE_DEGREES, _VIEW_ZOOM)
    view = cv2.warpAffine(raw, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    noise = np.random.default_rng(0).standard_normal(view.shape, np.float32)
    return np.rint(view + _VIEW_NOISE_LEVELS * noise).clip(0, 255).astype(np.uint8)


def _score_frame(enhancer: Enhancer, original: Enhancer, raw: ImageArray) -> dict[str, float]:
    enhanced, tracker = enhancer(raw).image, Tracker()
    tracker.add_frame(enhanced)
    return {
        "feature matches": tracker.add_frame(enhancer(_simulate_next_view(raw)).image)[1] or 0,
        "UIQM": metrics.compute_uiqm(enhanced)["uiqm"],
        **compute_color_scores(raw, enhanced),
        "new color": compute_new_color(original(raw).image, enhanced),
        "clipping": stability.compute_clipping_percent(raw, enhanced),
        "black clipping": stability.compute_black_clipping_percent(raw, enhanced),
    }


def score_model(enhancer: Enhancer, original: Enhancer, frames: Sequence[ImageArray]) -> Scores:
    """Return the scores of `enhancer` on `frames`, and its sanity checks as one value each.

    `original` is the model before adaptation, against which new color is measured.
    """
    rows = [_score_frame(enhancer, original, raw) for raw in frames]
    return {name: np.array([row[name] for row in rows], float) for name in rows[0]} | {
        "noise gain": np.array([sanity_checks.compute_noise_gain(lambda raw: enhancer(raw).image)]),
        "black level": np.array(
            [sanity_checks.compute_black_level(lambda raw: enhancer(raw).image)]
        ),
    }
