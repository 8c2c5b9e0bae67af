import pytest
import torch

from uw_enhance.models.serialization import build_network
from uw_training.data.batch import Batch
from uw_training.divergence import has_diverged
from uw_training.recipe import load_recipe


def build_gated_network(name, gate_logit):
    overrides = ["model.size=32"] + (["model.width=8"] if name == "mtur" else [])
    network = build_network(load_recipe(name, overrides).model).eval()
    for key, parameter in network.named_parameters():
        if key.endswith("bias") and len(parameter) == 13:
            parameter.data[12] = gate_logit
    return network


@pytest.mark.parametrize("name", ["lite", "lite_pairs", "mtur"])
@pytest.mark.parametrize("contrast", [0, 0.3])
def test_only_a_gate_that_is_off_for_every_image_is_divergence(name, contrast):
    """A flat batch, with a `contrast` of 0, turns off the gate of a usable network too."""
    reference = torch.linspace(0, 1, 32).expand(2, 3, 32, 32)
    batch = Batch.from_images(0.3 + contrast * reference, reference, 1)
    assert not has_diverged(build_gated_network(name, 0), batch)
    assert has_diverged(build_gated_network(name, -50), batch)


def test_training_to_change_no_image_is_not_divergence():
    images = torch.linspace(0, 1, 32).expand(2, 3, 32, 32)
    assert not has_diverged(build_gated_network("lite", -50), Batch.from_images(images, images, 1))
