"""Metrics that detect a model which amplifies frames without content.

The frames are gradients. A flat frame would not test a network, because its output is discarded.
"""

from collections.abc import Callable

import numpy as np

from uw_enhance.frame import ImageArray

EnhanceFunction = Callable[[ImageArray], ImageArray]  # H×W×3 uint8 RGB in and out
Color = tuple[int, int, int]
OPEN_WATER, GREEN_WATER, BLACK = (10, 90, 130), (40, 130, 80), (3, 4, 5)
MAX_NOISE_GAIN, MAX_BLACK_LEVEL = 3.0, 12.0
_GRADIENT_SPANS = (20, 40)


def generate_noisy_frame(color: Color, span: int = 0) -> ImageArray:
    """Return a 240×320×3 uint8 frame of the RGB `color`, with seeded Gaussian noise of σ = 2.

    Its brightest channel rises by `span` levels from the top row to the bottom row.
    """
    scale = 1 + np.linspace(0, span / max(color), 240)[:, None, None]
    values = np.random.default_rng(0).normal(scale * color, 2, (240, 320, 3))
    return np.rint(values).clip(0, 255).astype(np.uint8)


def compute_noise_gain(
    enhance: EnhanceFunction, colors: tuple[Color, ...] = (OPEN_WATER, GREEN_WATER)
) -> float:
    """Return the largest ratio of output to input noise on gradients of `colors`.

    Noise is the deviation of horizontal differences, to which the gradient does not contribute.
    """
    frames = [generate_noisy_frame(color, span) for color in colors for span in _GRADIENT_SPANS]
    noise = np.array(
        [
            [np.diff(image.astype(float), axis=1).std() for image in (enhance(frame), frame)]
            for frame in frames
        ]
    )
    return float((noise[:, 0] / noise[:, 1]).max())


def compute_black_level(enhance: EnhanceFunction) -> float:
    """Return the largest mean output in the darkest tenth of a dark gradient, in 8-bit levels."""
    frames = (generate_noisy_frame(BLACK, span) for span in _GRADIENT_SPANS)
    return max(float(enhance(frame)[:24].mean()) for frame in frames)
