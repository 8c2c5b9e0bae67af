import pytest
import torch

from uw_enhance.correction.apply_torch import apply_matrix
from uw_enhance.models.base import Prediction
from uw_training.data.batch import Batch
from uw_training.losses import compute_losses
from uw_training.recipe import LossWeights


def compute_local_term(image, raw):
    prediction = Prediction(image, raw, raw)
    return compute_losses(prediction, Batch.from_images(raw, raw, 1.0), LossWeights(local=1))[
        "local"
    ]


def test_local_term_ignores_a_color_matrix_and_measures_a_spatial_error():
    generator = torch.Generator().manual_seed(0)
    raw, matrix = (torch.rand(size, generator=generator) for size in ((2, 3, 32, 32), (2, 3, 4)))
    recolored, ramp = apply_matrix(raw, matrix), torch.linspace(-0.1, 0.1, 32)
    assert compute_local_term(recolored, raw) < 1e-3
    assert compute_local_term(recolored + ramp, raw) == pytest.approx(
        ramp.abs().mean().item(), rel=0.05
    )


def test_relative_range_term_ignores_the_mean_and_measures_a_reversed_order():
    ramp = torch.linspace(0.2, 0.6, 32).expand(2, 3, 32, 32)
    batch, weights = Batch.from_images(ramp, ramp, 1.0, ramp, ramp), LossWeights(relative_range=1)
    shifted, reversed_order = (
        compute_losses(Prediction(ramp, estimate, ramp), batch, weights)["relative_range"]
        for estimate in (ramp + 0.3, ramp.flip(3))
    )
    assert shifted < 1e-6
    assert reversed_order == pytest.approx(0.2, rel=0.05)
