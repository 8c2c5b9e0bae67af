"""Flicker on a video with and without smoothing, and the PSNR between the two outputs."""

import argparse
from pathlib import Path
from statistics import fmean

from benchmarks.common import print_row
from uw_enhance import Enhancer
from uw_enhance.media.frame_sampler import FrameSampler
from uw_enhance.quality.flicker import Flicker
from uw_enhance.quality.metrics import compute_psnr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--model", default="lite")
    arguments = parser.parse_args()
    enhancer = Enhancer(arguments.model)
    stream, psnrs = enhancer.stream(), []
    meters = {name: (Flicker(), Flicker(tiles=4)) for name in ("unsmoothed", "smoothed")}
    for frame in FrameSampler(arguments.video, 1, 1000):
        outputs = enhancer(frame.rgb).image, stream(frame.rgb, frame.time_s).image
        psnrs.append(compute_psnr(*outputs))
        for output, pair in zip(outputs, meters.values(), strict=True):
            for meter in pair:
                meter.add_frame(frame.rgb, output)
    print_row("", "flicker", "in 4×4 tiles")
    for name, pair in meters.items():
        print_row(name, *(f"{meter.compute_score():.3f}" for meter in pair))
    # The outputs are identical just after the stream resets. Their 100 dB would inflate the mean.
    mean_psnr = fmean(psnr for psnr in psnrs if psnr < 100)
    print_row("smoothed to unsmoothed PSNR; identical frames omitted", mean_psnr, psnrs.count(100))


if __name__ == "__main__":
    main()
