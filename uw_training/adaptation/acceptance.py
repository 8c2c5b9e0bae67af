"""Whether adapted weights are better than the original, from their scores on held-out frames."""

from typing import Literal, NamedTuple

import numpy as np

from uw_enhance.quality.sanity_checks import MAX_BLACK_LEVEL, MAX_NOISE_GAIN
from uw_training.adaptation.scores import Scores

# The relative increase that counts as a gain, for the scores that adaptation does not optimize.
_MIN_GAINS = {"feature matches": 0.05, "UIQM": 0.03}
_MIN_MATCH_GAIN = 5  # a relative gain on a handful of matches is noise
_MIN_IMPROVED_FRACTION = 2 / 3  # of the held-out frames
_COLOR_TOLERANCE = 0.5  # in ΔE; about 2 is just noticeable
# Removing a cast reveals hues that the raw frame does not show, and removes the cast's own variety.
_FALSE_COLOR_PER_CAST, _VARIETY_PER_CAST = 0.1, 0.03
_MAX_NEW_COLOR = 6.0  # in ΔE
_MAX_VARIETY_LOSS = 1 / 3
_CLIPPING_TOLERANCE_PERCENT = 1.0
_SANITY_TOLERANCE = 1.1  # for a model that already exceeds a sanity check's limit


class Comparison(NamedTuple):
    """The mean of one score before and after adaptation. Adapted weights store the fields."""

    name: str
    before: float
    after: float
    change: Literal["better", "worse", "within limits"]

    def describe(self) -> str:
        return f"{self.name}: {self.before:.2f} to {self.after:.2f}, {self.change}"


def _is_gain(name: str, before: Scores, after: Scores) -> bool:
    if name not in _MIN_GAINS:
        return False
    gains = after[name] - before[name]
    minimum = _MIN_GAINS[name] * abs(float(before[name].mean()))
    if name == "feature matches":
        minimum = max(minimum, _MIN_MATCH_GAIN)
    return bool(gains.mean() >= minimum and np.mean(gains > 0) >= _MIN_IMPROVED_FRACTION)


def compare_scores(before: Scores, after: Scores) -> list[Comparison]:
    """Compare each score. Only a score in `_MIN_GAINS` can be better; any can be worse."""
    old, new = ({name: float(scores[name].mean()) for name in scores} for scores in (before, after))
    removed_cast = max(0, old["color cast"] - new["color cast"])
    variety_tolerance = max(_COLOR_TOLERANCE, _MAX_VARIETY_LOSS * old["color variety"])
    minima = {
        "feature matches": old["feature matches"] * (1 - _MIN_GAINS["feature matches"]) - 1,
        "UIQM": old["UIQM"] - _MIN_GAINS["UIQM"] * abs(old["UIQM"]),
        "color variety": old["color variety"]
        - variety_tolerance
        - _VARIETY_PER_CAST * removed_cast,
    }
    maxima = {
        "color cast": old["color cast"] + _COLOR_TOLERANCE,
        "false color": old["false color"] + _COLOR_TOLERANCE + _FALSE_COLOR_PER_CAST * removed_cast,
        "new color": _MAX_NEW_COLOR,
        "clipping": old["clipping"] + _CLIPPING_TOLERANCE_PERCENT,
        "black clipping": old["black clipping"] + _CLIPPING_TOLERANCE_PERCENT,
        "noise gain": max(MAX_NOISE_GAIN, _SANITY_TOLERANCE * old["noise gain"]),
        "black level": max(MAX_BLACK_LEVEL, _SANITY_TOLERANCE * old["black level"]),
    }
    comparisons = []
    for name, value in new.items():
        if not minima.get(name, -np.inf) <= value <= maxima.get(name, np.inf):
            comparisons.append(Comparison(name, old[name], value, "worse"))
        elif _is_gain(name, before, after):
            comparisons.append(Comparison(name, old[name], value, "better"))
        else:
            comparisons.append(Comparison(name, old[name], value, "within limits"))
    return comparisons
