from dataclasses import replace

import pytest
import torch
from capture_check import CaptureCheck

from uw_enhance import InputError
from uw_enhance.models.metadata import BUNDLED_MODELS, read_metadata
from uw_enhance.models.serialization import build_network
from uw_enhance.paths import get_bundled_path
from uw_training.data.loader import StepBatches
from uw_training.data.sampler import Sampler
from uw_training.distributed import DistributedContext
from uw_training.recipe import MetaStage, Recipe, load_recipe
from uw_training.steps import MetaStep, SupervisedStep

RECIPE_NAMES = sorted(path.stem for path in get_bundled_path("config/recipes").glob("*.yaml"))


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts_match_the_papers():
    metaue = build_network(load_recipe("metaue_paper").model)
    assert [count_parameters(unet) for unet in metaue.children()] == [24_405_571] * 3
    assert 1.1e6 < count_parameters(build_network(load_recipe("mtur_paper").model)) < 1.2e6


def shrink_source(source):
    """Return `source` with at most two images, of at most 48×48 pixels."""
    size = {"size": 48} if getattr(source, "size", None) else {}
    return source.model_copy(update={"count": min(source.count, 2), **size})


@pytest.mark.parametrize("name", RECIPE_NAMES)
@pytest.mark.slow
def test_every_recipe_trains_every_layer_and_can_be_captured(name, data_directory):
    """Runs at the recipe's own channel widths, on small batches of small images."""
    recipe = load_recipe(name)
    recipe = recipe.model_copy(update={"model": replace(recipe.model, size=32)})
    torch.manual_seed(0)
    network, context = build_network(recipe.model), DistributedContext()
    for stage in filter(None, (recipe.pretrain, recipe.fit, recipe.finetune)):
        is_meta = isinstance(stage, MetaStage)
        update = {"sources": list(map(shrink_source, stage.sources))}
        stage = stage.model_copy(update=update | ({"tasks_per_step": 1} if is_meta else {}))
        dataset = StepBatches(stage, Sampler(recipe, data_directory, stage.sources), context)
        run_step = (MetaStep if is_meta else SupervisedStep)(network, stage, recipe, context)
        initial_values = [parameter.clone() for parameter in network.parameters()]
        assert all(term.isfinite() for term in run_step(0, dataset[0]).values())
        # A zero-initialized head blocks the gradient until its first update.
        batches = dataset[1][: 1 if is_meta else None]
        with CaptureCheck():
            run_step.update(batches)
        # Biases are excluded: one that precedes a batch norm has no gradient.
        weights = {key: item for key, item in network.named_parameters() if key.endswith("weight")}
        expected = set(weights)
        if all(source.context_only for source in stage.sources):  # it trains the matrix and gate
            expected = {key for key in weights if key.startswith("context.")}
        elif not stage.context_rate:
            expected = {key for key in weights if not key.startswith("context.")}
        actual = {key for key, item in weights.items() if item.grad is not None and item.grad.any()}
        assert actual == expected
        assert list(map(torch.equal, initial_values, network.parameters())).count(False) > 1


def test_context_only_source_trains_only_the_context_at_its_rate(data_directory):
    source = "{kind: pairs, path: uieb/train, count: 8, context_only: true}"
    overrides = ["model.width=8", f"fit.sources=[{source}]", "fit.schedule.warmup=0"]
    recipe, context = load_recipe("mtur", [*overrides, "fit.context_rate=3"]), DistributedContext()
    network, stage = build_network(recipe.model), recipe.fit
    head = network.context.predictors[0].head
    torch.nn.init.normal_(head.weight, std=0.1)  # zeros block the gradient
    initial = {name: value.clone() for name, value in network.named_parameters()}
    batches = StepBatches(stage, Sampler(recipe, data_directory, stage.sources), context)
    SupervisedStep(network, stage, recipe, context)(0, batches[0])
    changes = {
        name: (value - initial[name]).abs().max() for name, value in network.named_parameters()
    }
    assert {name.partition(".")[0] for name, change in changes.items() if change} == {"context"}
    expected = stage.learning_rate * stage.context_rate  # the size of Adam's first step
    assert changes["context.predictors.0.head.bias"].item() == pytest.approx(expected, rel=0.01)
    expected *= recipe.backbone_rate
    assert changes["context.predictors.0.backbone.stem.0.1.bias"].item() == pytest.approx(
        expected, rel=0.01
    )


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_weights_match_their_recipes(name):
    weights = read_metadata(name)
    names = [name] * len(weights.training)
    if f"{name}_refine" in RECIPE_NAMES:
        names[-1] += "_refine"
    recipes = list(map(load_recipe, names))
    assert weights.path.stat().st_size <= 20e6
    assert set(weights.terms) <= set(recipes[0].terms.values())
    for entry, recipe in zip(weights.training, recipes, strict=True):
        stored = Recipe.model_validate(entry["recipe"])
        assert stored.get_stage(entry["stage"]) == recipe.get_stage(entry["stage"])
        assert (stored.model, stored.data, stored.seed) == (recipe.model, recipe.data, recipe.seed)


def test_lite_open_has_only_data_that_allows_commercial_use():
    weights = read_metadata("lite_open")
    assert {terms.rpartition(": ")[2] for terms in weights.terms} == {"MIT", "CC BY 4.0"}
    assert {entry["recipe"]["backbone"] for entry in weights.training} == {None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extends: mtur\nfit: {learnig_rate: 1}", "fit.learnig_rate: unknown key"),
        ("extends: mtur\nmodel: {widht: 8}", "widht: unknown key"),
        ("extends: mtur\nfit: {steps: many}", "fit.steps"),
        ("extends: mtur\nmodel: {size: 50}", "multiple of 16"),
        ("extends: mtur\nmodel: {stretch_tail: 2}", "stretch_tail"),
        ("extends: lite\nmodel: {center_weight: 2}", "center_weight"),
        ("extends: lite\nmodel: {highlight_level: 0}", "highlight_level"),
        ("extends: lite\ndata: {crop: [1, 0.5]}", "data.crop"),
        ("extends: lite\ndata: {far_m: [9, 3]}", "data.far_m"),
        ("extends: lite\nfit: {sources: [{kind: synthetic, path: null, count: 1}]}", "scenes"),
        ("extends: lite\nfit: {sources: [{kind: pairs, path: a, count: 1, size: 128}]}", "mtur"),
        ("extends: mtur\nfit: {sources: [{kind: pairs, path: a, count: 1, zoom: 2}]}", "size"),
        (
            "extends: lite\nfit: {sources: [{kind: open_water, count: 1, context_only: true}]}",
            "model.context",
        ),
        ("extends: mtur\nmodel: {ensemble_size: 0}", "model.ensemble_size"),
        ("extends: mtur_paper\nmodel: {ensemble_size: 2}", "requires model.context"),
        ("extends: mtur\nfit: {context_rate: 0}", "context_rate above 0"),
        ("extends: mtur_paper\nbackbone: a.safetensors", "model.context have a backbone"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("fit:\n\tsteps: 1", "not valid YAML"),
        ("extends: custom.yaml", "extends itself"),
        ("", "must contain a mapping"),
    ],
)
def test_invalid_recipe_error_names_the_cause(text, cause, tmp_path):
    (tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_recipe(str(tmp_path / "custom.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_recipe_accepts_common_encodings_and_number_formats(encoding, tmp_path):
    text = (
        "extends: mtur  # på\r\nfit:\r\n  learning_rate: 1e-4\r\n  clip_norm: 2\r\n  steps: 1e3\r\n"
    )
    (tmp_path / "custom.yaml").write_bytes(text.encode(encoding))
    fit = load_recipe(str(tmp_path / "custom.yaml")).fit
    assert (fit.learning_rate, fit.clip_norm, fit.steps) == (0.0001, 2.0, 1000)
