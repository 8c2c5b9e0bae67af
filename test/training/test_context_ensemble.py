import torch

from uw_enhance.models.context import ContextEncoder
from uw_enhance.models.serialization import build_network
from uw_training.data.loader import StepBatches
from uw_training.data.sampler import Sampler
from uw_training.distributed import DistributedContext
from uw_training.recipe import load_recipe
from uw_training.steps import SupervisedStep

OFFSET_INDEX = 9  # of the head's value that is added to the output's red channel


def test_predictors_take_images_in_turn_in_training_and_are_averaged_at_inference():
    encoder = ContextEncoder(32, ensemble_size=3)
    thumbnails = torch.linspace(0.3, 0.7, 32).expand(5, 3, 32, 32)
    initial = encoder(thumbnails)[0][:, 0, 3]
    for predictor, offset in zip(encoder.predictors, (-0.1, -0.2, -0.6), strict=True):
        predictor.head.bias.data[OFFSET_INDEX] = offset
    expected = initial + torch.tensor([-0.1, -0.2, -0.6, -0.1, -0.2])
    torch.testing.assert_close(encoder(thumbnails)[0][:, 0, 3], expected)
    torch.testing.assert_close(encoder(thumbnails[:1])[0][:, 0, 3], expected[:1])
    torch.testing.assert_close(encoder.eval()(thumbnails)[0][:, 0, 3], initial - 0.3)


def test_context_rate_of_zero_keeps_the_weights_and_the_statistics(data_directory):
    sources = "finetune.sources=[{kind: pairs, path: uieb/train, count: 2}]"
    recipe = load_recipe(
        "mtur", ["model.size=32", "model.width=8", "finetune.freeze_norm=false", sources]
    )
    network, stage, context = build_network(recipe.model), recipe.finetune, DistributedContext()
    initial = {name: value.clone() for name, value in network.state_dict().items()}
    batches = StepBatches(stage, Sampler(recipe, data_directory, stage.sources), context)
    SupervisedStep(network, stage, recipe, context)(0, batches[0])
    changed = [
        name for name, value in network.state_dict().items() if not value.equal(initial[name])
    ]
    assert "last.weight" in changed
    assert not any(name.startswith("context.") for name in changed)


def test_freeze_norm_applies_to_predictors_that_train():
    recipe = load_recipe("mtur", ["model.width=8", "fit.freeze_norm=true"])
    network = build_network(recipe.model)
    SupervisedStep(network, recipe.fit, recipe, DistributedContext())
    norms = [item for item in network.modules() if isinstance(item, torch.nn.BatchNorm2d)]
    assert network.context.predictors.training
    assert {norm.training for norm in norms} == {False}
