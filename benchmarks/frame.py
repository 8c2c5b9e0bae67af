"""Frame time in ms from host to host, for single images and for streams, and the baseline's."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.common import (
    ENCODINGS,
    MODELS,
    SIZES,
    create_parser,
    encode_message,
    load_frames,
    measure_medians_ms,
    print_row,
)
from uw_enhance import Enhancer
from uw_enhance.frame import PixelFormat
from uw_enhance.media.encodings import decode_message
from uw_enhance.quality.baseline import apply_gray_world_clahe

_FRAME_COUNT = 6  # exceeds the CPU caches
_CYCLE_LENGTH = 3  # at 30 Hz, a default stream runs the network on one frame in this many
# Other arrays that a caller may pass to `Enhancer`, each derived from an RGB frame.
_ARRAY_LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "mono": lambda rgb: rgb[..., 1].copy(),
    "uint16": lambda rgb: rgb.astype(np.uint16) * 257,
    "crop": lambda rgb: rgb[1:, 1:],
    "bgr[..., ::-1]": lambda rgb: rgb[..., ::-1].copy()[..., ::-1],
    "planar": lambda rgb: rgb.transpose(2, 0, 1).copy().transpose(1, 2, 0),
}


def _create_frame_task(
    function: Callable[[Any], object], frames: list[Any]
) -> Callable[[int], object]:
    return lambda index: function(frames[index % _FRAME_COUNT])


def _create_stream_task(
    enhancer: Enhancer, frames: list[Any], encoding: str
) -> Callable[[int], object]:
    """Return a task that decodes `_CYCLE_LENGTH` messages and streams them, as the node does."""
    parts = [encode_message(frame, encoding) for frame in frames]
    messages = [SimpleNamespace(data=data, **fields) for _, fields, data in parts]
    stream = enhancer.stream()

    def process_cycle(cycle_index: int) -> None:
        for index in range(cycle_index * _CYCLE_LENGTH, (cycle_index + 1) * _CYCLE_LENGTH):
            frame = decode_message(messages[index % _FRAME_COUNT])
            stream.process_frame(frame, index * 10**9 // 30, PixelFormat())

    return process_cycle


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    enhancers = {model: Enhancer(model, arguments.device) for model in MODELS}
    streams = (f"stream, {name}" for name in ENCODINGS)
    arrays = (f"array, {name}" for name in _ARRAY_LAYOUTS)
    print_row(
        "size",
        "baseline",
        *MODELS,
        "baseline / lite",
        *streams,
        "baseline / rgb8",
        "jpeg / rgb8",
        *arrays,
    )
    for size in arguments.sizes:
        frames = load_frames(arguments.video, SIZES[size], _FRAME_COUNT)
        tasks = {"baseline": _create_frame_task(apply_gray_world_clahe, frames)}
        tasks |= {
            model: _create_frame_task(enhancer, frames) for model, enhancer in enhancers.items()
        }
        tasks |= {name: _create_stream_task(enhancers["lite"], frames, name) for name in ENCODINGS}
        for name, convert in _ARRAY_LAYOUTS.items():
            tasks[name] = _create_frame_task(enhancers["lite"], [*map(convert, frames)])
        times = measure_medians_ms(tasks, rounds=6, calls=6)
        times |= {name: times[name] / _CYCLE_LENGTH for name in ENCODINGS}
        ratio = times["baseline"] / times["lite"]
        print_row(
            size,
            *(times[key] for key in ("baseline", *MODELS)),
            ratio,
            *(times[key] for key in ENCODINGS),
            times["baseline"] / times["rgb8"],
            times["jpeg"] / times["rgb8"],
            *(times[key] for key in _ARRAY_LAYOUTS),
        )


if __name__ == "__main__":
    main()
