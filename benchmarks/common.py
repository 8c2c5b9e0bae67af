"""Input frames and timing for the benchmarks."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uw_enhance.frame import ImageArray
from uw_enhance.media.topics import COMPRESSED_IMAGE_TYPE, IMAGE_TYPE

SIZES = {
    "480p": (640, 480),
    "720p": (1280, 720),
    "1080p": (1920, 1080),
    "4K": (3840, 2160),
    "odd": (1366, 1026),
}
MODELS = ("lite", "metaue", "mtur")
ENCODINGS = ("rgb8", "bgra8", "mono8", "bayer_rggb8", "yuyv", "nv12", "nv24", "rgb16", "jpeg")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--video", type=Path, help="source of frames (default: a synthetic clip)")
    parser.add_argument("--device", default="cpu")
    return parser


def load_frames(video: Path | None, size: tuple[int, int], count: int) -> list[ImageArray]:
    if video is None:
        from tools.scene import generate_clip

        return list(generate_clip(count, size))
    from uw_enhance.media.frame_sampler import FrameSampler

    return [cv2.resize(sample.rgb, size) for sample in islice(FrameSampler(video, 1, count), count)]


def encode_message(rgb: ImageArray, encoding: str) -> tuple[str, dict[str, Any], ImageArray]:
    """Encode H×W×3 uint8 `rgb`, and return the message's type name, scalar fields and data."""
    height, width = rgb.shape[:2]
    if encoding == "jpeg":
        return (
            COMPRESSED_IMAGE_TYPE,
            {"format": "jpeg"},
            cv2.imencode(".jpg", rgb[..., ::-1])[1].ravel(),
        )
    luma, *chroma = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV))
    interleaved_chroma = np.dstack(chroma)
    mosaic = rgb[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
    planes: dict[str, Callable[[], Sequence[ImageArray]]] = {
        "rgb8": lambda: [rgb],
        "bgra8": lambda: [cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA)],
        "mono8": lambda: [luma],
        "bayer_rggb8": lambda: [mosaic],
        "yuyv": lambda: [np.dstack([luma, interleaved_chroma[:, ::2].reshape(height, width)])],
        "nv12": lambda: [luma, interleaved_chroma[::2, ::2]],
        "nv24": lambda: [luma, interleaved_chroma],
        "rgb16": lambda: [rgb.astype(np.uint16) * 257],
    }
    parts = planes[encoding]()
    fields = {"height": height, "width": width, "step": parts[0][0].nbytes, "encoding": encoding}
    return (
        IMAGE_TYPE,
        fields | {"is_bigendian": 0},
        np.concatenate([p.ravel().view(np.uint8) for p in parts]),
    )


def measure_medians_ms(
    tasks: Mapping[str, Callable[[int], object]], rounds: int = 3, calls: int = 30
) -> dict[str, float]:
    """Return each task's median time. Tasks alternate, so that machine load affects all equally."""
    times: dict[str, list[float]] = {name: [] for name in tasks}
    for round_index in range(rounds):
        for name, task in tasks.items():
            task(round_index * (calls + 1))
            for call in range(calls):
                started = time.perf_counter()
                task(round_index * (calls + 1) + call + 1)
                times[name].append(1e3 * (time.perf_counter() - started))
    return {name: statistics.median(values) for name, values in times.items()}


def print_row(*cells: object) -> None:
    """Print `cells` as one row of a Markdown table."""
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )
