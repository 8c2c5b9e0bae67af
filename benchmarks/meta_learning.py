"""MetaUE's Table VI: plain, meta-learned and full models, each fine-tuned on UIEB's pairs.

A fourth row has plain pre-training on as many batches as meta-learning gets. Repeat the command to
resume it.
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.common import print_row
from uw_enhance.correction.apply_torch import compute_thumbnail
from uw_enhance.models.metadata import WeightsMetadata, read_metadata
from uw_enhance.models.serialization import load_network
from uw_enhance.quality.metrics import compute_reference_scores
from uw_enhance.runtime.devices import resolve_device
from uw_enhance.runtime.process import tune_process
from uw_training.data.augmentation import to_tensor
from uw_training.data.datasets import Pair, read_pairs
from uw_training.data.synthetic_dataset import to_image_array
from uw_training.distributed import DistributedContext
from uw_training.recipe import StageName, load_recipe
from uw_training.trainer import train_stage

SCENE_ONLY = [
    "model.maps=false",
    *(
        f"{stage}.loss={{transmission: 0, background_light: 0, reconstruction: 0}}"
        for stage in ("pretrain", "fit", "finetune")
    ),
]
VARIANTS: dict[str, tuple[list[StageName], list[str]]] = {
    "plain": (["finetune"], SCENE_ONLY),
    "pretrained": (["fit", "finetune"], SCENE_ONLY),
    "meta": (["pretrain", "finetune"], SCENE_ONLY),
    "full": (["pretrain", "finetune"], []),
}


@torch.no_grad()
def score_weights(weights: WeightsMetadata, pairs: list[Pair]) -> tuple[float, str]:
    """Return the mean PSNR and SSIM of the network's direct output, at its training resolution."""
    network, size, rows = load_network(weights), weights.settings.size, []
    for pair in pairs:
        raw, reference = (compute_thumbnail(to_tensor([rgb]), size) for rgb in pair[1:3])
        output = network(raw).image.clamp(0, 1)
        rows.append(compute_reference_scores(*map(to_image_array, (output[0], reference[0]))))
    return fmean(row["psnr"] for row in rows), f"{fmean(row['ssim'] for row in rows):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path, help="the directory for the training runs")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    tune_process()
    context = DistributedContext(resolve_device(arguments.device))
    pairs = list(read_pairs(arguments.data / "uieb/test"))
    print_row("variant", "seed", "PSNR", "SSIM")
    for seed in range(arguments.seeds):
        for name, (stages, overrides) in VARIANTS.items():
            recipe, weights = load_recipe("metaue_ablation", [f"seed={seed}", *overrides]), None
            for stage in stages:
                output = arguments.output / f"{name}-{seed}-{stage}"
                path = train_stage(recipe, stage, arguments.data, output, context, weights)
                weights = read_metadata(path)
            assert weights
            print_row(name, seed, *score_weights(weights, pairs))


if __name__ == "__main__":
    main()
