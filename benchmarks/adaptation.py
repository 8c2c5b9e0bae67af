"""The outcome of `uw-train adapt` on real clips and stills, and its PSNR gain where pairs exist.

Adaptation gets only raw frames, and every score is of frames that it did not train on. This
benchmark reads the test sets: use it to report results, never to select settings.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from benchmarks.common import print_row
from uw_enhance import Enhancer
from uw_enhance.media.frame_sampler import FrameSampler
from uw_enhance.media.image_io import find_files
from uw_enhance.media.visualization import write_rgb
from uw_enhance.models.metadata import read_metadata
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.runtime.process import tune_process
from uw_training.adaptation import adapt
from uw_training.cli import ADAPTATION_STEPS
from uw_training.data.datasets import Pair, read_pairs
from uw_training.data.synthesis import apply_water, sample_water
from uw_training.data.synthetic_dataset import read_scenes, to_image_array

# The decimal places of each score in the table.
SCORES = {"feature matches": 0, "UIQM": 2, "color cast": 1, "false color": 1}
# Attenuation per meter in R, G, B. Each has a ratio between channels that no training water has.
WATERS = {"peat": (0.25, 0.55, 1.3), "algal bloom": (1.1, 0.22, 1.0), "dye-blue": (1.0, 0.75, 0.15)}


def synthesize_pairs(attenuation: tuple[float, float, float], rgbd: Path) -> Iterator[Pair]:
    """Yield the scenes of `rgbd` at a range of 1 to 3 m and a depth of 1 m, at fixed exposure."""
    rng, one = np.random.default_rng(0), torch.ones(1, 1, 1, 1)
    for name, scene, range_m in read_scenes(rgbd, rng):
        water = sample_water(["I"], rng)._replace(
            attenuation=torch.tensor(attenuation).view(1, 3, 1, 1),
            depth_m=one,
            surface_weight=0.7 * one,
            scattering=0.8 * one,
        )
        image = 1.4 * apply_water(scene, range_m * 0.3, water).image[0]
        image += torch.from_numpy(rng.normal(0, 1.5 / 255, image.shape))
        yield Pair(name, to_image_array(image.clamp(0, 1)), to_image_array(scene[0]))


def list_inputs(root: Path) -> dict[str, Path | Iterable[Pair]]:
    """Return the path or the pairs of each input, by name. Nothing is decoded yet."""
    inputs: dict[str, Path | Iterable[Pair]] = {
        path.stem: path for path in find_files(root / "video", (".mp4",))
    }
    inputs |= {f"uccs/{path.name}": path for path in sorted((root / "unpaired/uccs").iterdir())}
    inputs |= {name: read_pairs(root / name) for name in ("lsui/test", "euvp_dark")}
    return inputs | {name: synthesize_pairs(WATERS[name], root / "nyu/test") for name in WATERS}


def measure_input(name: str, source: Path | Iterable[Pair], model: str, directory: Path) -> None:
    """Adapt `model` to `source`, print row `name`, and write the results to `directory`."""
    start_s, held_out_pairs = time.process_time(), []
    if isinstance(source, Path):
        site = adapt.read_site(FrameSampler(source, adapt.FRAME_COUNT, 1))
    else:
        pairs = list(source)
        training, held_out = adapt.split_indices(len(pairs))
        held_out_pairs = [pairs[index] for index in held_out]
        frames = [pairs[index].raw for index in training]
        site = adapt.Site(name, frames, [pair.raw for pair in held_out_pairs])
    output = directory / f"{name.replace('/', '_')}.safetensors"
    result = adapt.adapt_model(site, read_metadata(model), output, ADAPTATION_STEPS, 0, "cpu")
    elapsed_s = time.process_time() - start_s
    write_rgb(output.with_suffix(".png"), result.preview)

    cells = dict.fromkeys(SCORES, "")
    for score, before, after, _ in result.comparisons:
        if score in SCORES:
            cells[score] = f"{before:.{SCORES[score]}f} → {after:.{SCORES[score]}f}"
    psnrs = []
    if held_out_pairs:
        for weights in (model, output) if result.outcome == "adapted" else (model,):
            enhancer = Enhancer(weights, "cpu")
            scores = (compute_psnr(enhancer(p.raw).image, p.reference) for p in held_out_pairs)
            psnrs.append(f"{fmean(scores):.2f}")
    outcome = f"failed: {result.reason}" if result.outcome == "failed" else result.outcome
    print_row(name, outcome, *cells.values(), " → ".join(psnrs), round(elapsed_s))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="lite")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the rows to measure")
    parser.add_argument("--output", type=Path, help="a directory for the weights and previews")
    arguments = parser.parse_args()
    inputs = list_inputs(arguments.data)
    if unknown := set(arguments.only or ()) - inputs.keys():
        parser.error(f"unknown rows {sorted(unknown)}: expected some of {list(inputs)}")
    tune_process()
    torch.set_num_threads(1)
    print_row("input", "outcome", *SCORES, "PSNR", "CPU seconds")
    with tempfile.TemporaryDirectory() as temporary:
        directory = arguments.output or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        for name in arguments.only or inputs:
            measure_input(name, inputs[name], arguments.model, directory)


if __name__ == "__main__":
    main()
