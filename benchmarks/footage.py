"""Detail, clipping and stability on real clips, stills and color charts, with default options.

This benchmark reads the test sets: use it to report results, never to select settings.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import print_row
from uw_enhance import Enhancer
from uw_enhance.frame import ImageArray
from uw_enhance.media.frame_sampler import FrameSampler
from uw_enhance.media.image_io import find_files, read_rgb
from uw_enhance.quality import metrics, stability
from uw_enhance.quality.baseline import apply_gray_world_clahe

# Maps consecutive frames and their rate in Hz to the outputs.
ClipFunction = Callable[[Sequence[ImageArray], float], list[ImageArray]]
_WIDTH, _HEIGHT = 320, 180


def _create_clip_function(model: str) -> ClipFunction:
    if model == "baseline":
        return lambda frames, _: [apply_gray_world_clahe(frame) for frame in frames]
    enhancer = Enhancer(model, "cpu")

    def enhance_clip(frames: Sequence[ImageArray], rate_hz: float) -> list[ImageArray]:
        stream = enhancer.stream()
        return [stream(frame, index / rate_hz).image for index, frame in enumerate(frames)]

    return enhance_clip


def _resize_frame(rgb: ImageArray) -> ImageArray:
    return cv2.resize(rgb, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA)


def _measure_clip(enhance: ClipFunction, path: Path) -> list[float]:
    samples = [(frame.time_s, _resize_frame(frame.rgb)) for frame in FrameSampler(path, 1, 10_000)]
    times_s, frames = zip(*samples, strict=True)
    outputs = enhance(frames, rate_hz := float(1 / np.median(np.diff(times_s))))
    response = stability.compute_response(frames, outputs)
    return [
        float(np.median(list(map(stability.compute_detail_gain, frames, outputs)))),
        float(np.mean(list(map(stability.compute_clipping_percent, frames, outputs)))),
        stability.compute_response_flicker(response),
        stability.compute_pumping(response, rate_hz),
    ]


def _draw_overlays(image: ImageArray) -> Iterator[ImageArray]:
    """Yield `image` with 4:3 pillarbox bars, with a dome's corners, and with a line of text."""
    yield np.pad(image[:, 40:-40], [(0, 0), (40, 40), (0, 0)])
    yield image * cv2.circle(np.zeros_like(image), (_WIDTH // 2, _HEIGHT // 2), 165, (1, 1, 1), -1)
    text = "DEPTH 12.4m  HDG 231  10:22:31"
    yield cv2.putText(image.copy(), text, (5, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255))


def _measure_still(enhance: ClipFunction, image: ImageArray) -> list[float]:
    """Return the detail gain, the clipping, the transient jump and the overlay error."""
    with_bubble = cv2.circle(image.copy(), (250, 40), 10, (235, 240, 240), -1)
    outputs = enhance([image] * 3 + [with_bubble] * 8 + [image] * 3, 30)
    differences = (
        cv2.absdiff(enhance([view], 30)[0], outputs[0]) for view in _draw_overlays(image)
    )
    return [
        stability.compute_detail_gain(image, outputs[0]),
        stability.compute_clipping_percent(image, outputs[0]),
        np.ptp(np.stack(outputs)[:, 100:].mean((1, 2)), axis=0).max(),
        max(float(difference[35:160, 65:255].mean()) for difference in differences),
    ]


def _measure_transition(
    enhance: ClipFunction, images: list[ImageArray], fade_count: int, hold_count: int
) -> float:
    """Return the median PSNR of a stream against single frames, after a change between `images`."""
    scores = []
    for index, first in enumerate(images):
        second = images[(index + len(images) // 2) % len(images)]
        weights = [*np.linspace(0, 1, fade_count + 2), *[1] * hold_count]
        frames = [cv2.addWeighted(first, 1 - weight, second, weight, 0) for weight in weights]
        scores.append(metrics.compute_psnr(enhance(frames, 30)[-1], enhance([second], 30)[0]))
    return min(60.0, float(np.median(scores)))


def _measure_gray_error(enhance: ClipFunction, directory: Path) -> float:
    """Return the mean angle, in degrees, between the charts' middle gray patches and neutral."""
    colors = []
    for name, charts in json.loads((directory / "gray_patches.json").read_bytes()).items():
        (output,) = enhance([read_rgb(directory / name)], 30)
        for chart in charts:
            side = 2 * max(1, int(chart["radius"]) - 1) + 1
            patches = (
                cv2.getRectSubPix(output, (side, side), np.round(center).tolist())
                for center in chart["centers"][1:-1]
            )
            colors += [np.median(patch, (0, 1)) + 1 for patch in patches]
    cosines = np.mean(colors, 1) / np.sqrt(np.mean(np.square(colors), 1))
    return float(np.degrees(np.arccos(cosines.clip(max=1))).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="contains video/, waters/ and charts/")
    parser.add_argument("--model", default="lite", help="a model, or baseline")
    arguments = parser.parse_args()
    enhance = _create_clip_function(arguments.model)
    print_row("clip", "detail gain", "clipping %", "flicker", "pumping")
    for path in find_files(arguments.data / "video", (".mp4",)):
        print_row(path.stem, *_measure_clip(enhance, path))
    images = [_resize_frame(read_rgb(path)) for path in find_files(arguments.data / "waters")]
    detail, clipping, jump, overlay = np.transpose([_measure_still(enhance, rgb) for rgb in images])
    print_row("detail gain, 10th percentile", np.percentile(detail, 10))
    print_row("clipping %, 95th percentile", np.percentile(clipping, 95))
    print_row("transient jump, 90th percentile", np.percentile(jump, 90))
    print_row("overlay error", overlay.mean())
    print_row("PSNR after a cut", _measure_transition(enhance, images[::4], 0, 2))
    print_row("PSNR after a drift", _measure_transition(enhance, images[::8], 60, 60))
    print_row("gray error, degrees", _measure_gray_error(enhance, arguments.data / "charts"))


if __name__ == "__main__":
    main()
