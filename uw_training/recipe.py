"""Recipes: the typed settings of a training run, read from YAML.

The field names are the YAML keys. Weights files and checkpoints also store them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from uw_enhance.errors import InputError
from uw_enhance.models.settings import Settings
from uw_enhance.paths import get_bundled_path
from uw_training.data.synthesis import WATER_TYPES

Fraction = Annotated[float, Field(ge=0, le=1)]
StageName = Literal["pretrain", "finetune", "fit"]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Source(_StrictModel):
    """A source of training images. A `path` is relative to the data directory."""

    count: PositiveInt  # images per batch
    weight: NonNegativeFloat = 1  # the weight of these images in the loss terms on the image
    context_only: bool = False  # trains only the context encoder, which costs far less


class PairSource(Source):
    """Real images and their references."""

    kind: Literal["pairs"]
    path: str
    colour_jitter: Fraction = 0  # the scale of a random per-channel gain and offset on the input
    blends: Fraction = 0  # the probability of blending with another pair (mixup)
    hardships: Fraction = 0  # the probability of a degradation: more haze, little red, or mono
    overlays: Fraction = 0  # the probability of text, borders, or a dome's or lamp's vignette
    darkening: Fraction = 0  # the probability of dim or uneven lighting
    flips: Fraction = 0  # the probability of a vertical flip
    occlusions: Fraction = 0  # the fraction that get an occluded copy, for the `consistency` loss
    size: PositiveInt | None = None  # the side of these images in pixels, if not `model.size`
    zoom: Annotated[float, Field(ge=1, le=16)] = 1  # the largest magnification of a random patch
    labelled: bool = False  # whether `uw-train label` wrote the dataset, which then has maps


class SyntheticSource(Source):
    """Underwater images synthesized from RGB-D scenes, with ground-truth maps."""

    kind: Literal["synthetic"]
    path: str | None  # None renders the references of `scenes` at random ranges
    # `tasks` uses three fixed parameter sets per water type, `table` samples new parameters for
    # each image, and `varied` adds domain randomization to `table`.
    water: Literal["tasks", "table", "varied"] = "tasks"
    types: tuple[str, ...] = Field(default=tuple(WATER_TYPES), min_length=1)
    scenes: str | None = None  # a paired dataset whose references replace half of the RGB images

    @field_validator("types", mode="before")
    @classmethod
    def _validate_types(cls, types: object) -> object:
        if isinstance(types, list | tuple):
            types = [str(name) for name in types]  # YAML parses 3, 5 and 7 as integers
            if unknown := set(types) - set(WATER_TYPES):
                raise ValueError(f"{sorted(unknown)} are not among {', '.join(WATER_TYPES)}")
        return types

    @model_validator(mode="after")
    def _validate_scenes(self) -> Self:
        if not (self.path or self.scenes):
            raise ValueError("a synthetic source needs a path, scenes or both")
        return self


class InAirSource(Source):
    """The RGB images of an RGB-D dataset. Each is its own reference."""

    kind: Literal["in_air"]
    path: str
    close_ups: bool = False  # crops down to a fifth of each side, in place of `data.crop`


class OpenWaterSource(Source):
    """Synthetic frames without content. Each is its own reference."""

    kind: Literal["open_water", "dark_ramp"]


class GraySubjectSource(Source):
    """Synthetic frames of a gray subject in open water. The reference has the subject's color."""

    kind: Literal["gray_subject"]


AnySource = PairSource | SyntheticSource | InAirSource | OpenWaterSource | GraySubjectSource


class LossWeights(_StrictModel):
    """The weight of each loss term. The first four are the coefficients of MetaUE's equation 4."""

    image: NonNegativeFloat = 1  # c_J
    transmission: NonNegativeFloat = 0  # c_T
    background_light: NonNegativeFloat = 0  # c_B
    relative_range: NonNegativeFloat = 0  # the error of t, after removing each map's mean
    reconstruction: NonNegativeFloat = 0  # c_I
    # Equation 1 with the reference as J, on images without ground-truth maps.
    real_maps: NonNegativeFloat = 0
    dark_channel: NonNegativeFloat = 0  # MTUR-Net's transmission target, on every image
    log_mse: NonNegativeFloat = 0
    ssim: NonNegativeFloat = 0
    local: NonNegativeFloat = 0  # the part of the error that no color matrix could remove
    excess: NonNegativeFloat = 0  # artifacts: clipped highlights, raised blacks and excess red
    clipping: NonNegativeFloat = 0  # highlights that saturate in the output but not in the input
    redness: NonNegativeFloat = 0  # red in the output where the input has no evidence of it
    detail: NonNegativeFloat = 0  # too little gain in detail, on labelled images
    color_cast: NonNegativeFloat = 0  # the mean chroma of the foreground, on labelled images
    # The remaining terms apply to a network that predicts a correction.
    matrix_alone: NonNegativeFloat = 0  # L1 of the image corrected without the grid
    grid_roughness: NonNegativeFloat = 0
    noise_gain: NonNegativeFloat = 0
    consistency: NonNegativeFloat = 0  # the change of the correction under an occlusion
    gate: NonNegativeFloat = 0  # classifies images as underwater, or as in air or empty


class Schedule(_StrictModel):
    """The learning rate schedule."""

    kind: Literal["step", "polynomial", "cosine"] = "cosine"
    warmup: NonNegativeInt = 0  # steps of linear warmup
    every: PositiveInt = 1000  # `step` multiplies the learning rate by `factor` at this interval
    factor: Fraction = 0.8
    power: PositiveFloat = 0.9  # the exponent of `polynomial`


class Stage(_StrictModel):
    """The settings of one supervised training stage."""

    steps: PositiveInt
    learning_rate: PositiveFloat
    sources: list[Annotated[AnySource, Field(discriminator="kind")]] = Field(min_length=1)
    loss: LossWeights = LossWeights()
    schedule: Schedule = Schedule()
    context_rate: NonNegativeFloat = 1  # the context encoder's multiple of `learning_rate`
    weight_decay: NonNegativeFloat = 0
    clip_norm: PositiveFloat | None = None  # the maximum gradient norm
    averaging: Annotated[float, Field(ge=0, lt=1)] = 0  # the decay of the weights' moving average
    freeze_norm: bool = False  # keeps batch norm's statistics, which differ between image sizes
    validate_every: PositiveInt = 500  # steps between validations, which also write a checkpoint


class MetaStage(Stage):
    """MetaUE's Algorithm 1. `learning_rate` is the inner rate α, and `outer_rate` is β."""

    outer_rate: PositiveFloat
    tasks_per_step: PositiveInt = 5

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if [source.kind for source in self.sources] != ["synthetic"]:
            raise ValueError("meta-learning requires exactly one source, of kind synthetic")
        return self


class DataSettings(_StrictModel):
    """How datasets are loaded, cropped and split."""

    max_side: PositiveInt = 384  # in pixels; larger images are downscaled when they are read
    # The range of a crop's side as a fraction of the image's, or `patch` for `model.size` pixels.
    crop: tuple[Fraction, Fraction] | Literal["patch"] = (0.6, 1.0)
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.15  # the fraction of each dataset
    # The interval from which the range of a relative depth of 1 is sampled, in meters.
    far_m: tuple[PositiveFloat, PositiveFloat] = (3, 10)

    @field_validator("crop", "far_m")
    @classmethod
    def _validate_interval(cls, interval: tuple[float, float] | str) -> tuple[float, float] | str:
        if not isinstance(interval, str) and not 0 < interval[0] <= interval[1]:
            raise ValueError("expected [minimum, maximum], with a minimum above 0")
        return interval


class Recipe(_StrictModel):
    """A model, and the stages that train it."""

    model: Annotated[Settings, Field(discriminator="architecture")]
    seed: NonNegativeInt = 0
    mixed_precision: bool = False
    backbone: str | None = None  # the timm weights that initialize MobileNet: a hub name or a file
    backbone_rate: Fraction = 1  # the backbone's learning rate, relative to the layers after it
    data: DataSettings = DataSettings()
    terms: dict[str, str] = {}  # the terms of use for each source's path, and for `backbone`
    pretrain: MetaStage | None = None
    finetune: Stage | None = None
    fit: Stage | None = None

    @model_validator(mode="after")
    def _validate_model(self) -> Self:
        if self.model.size < 32 or self.model.size % 16:
            raise ValueError("model.size must be a multiple of 16, and at least 32")
        fields = vars(self.model)
        if min(fields.get("widths") or [fields["width"]]) < 2 or min(fields.get("depths", [1])) < 1:
            raise ValueError("the model's widths must be at least 2, and its depths at least 1")
        if not 0 <= fields.get("stretch_tail", 0) < 0.5:
            raise ValueError("model.stretch_tail must be at least 0 and below 0.5")
        if not 0.5 <= fields.get("highlight_level", 1) <= 1:
            raise ValueError("model.highlight_level must be in [0.5, 1]")
        if not 0 <= fields.get("center_weight", 0) <= 1 or fields.get("local_contrast_std", 1) <= 0:
            raise ValueError(
                "model.center_weight must be in [0, 1], and local_contrast_std above 0"
            )
        if fields.get("context") and not fields["stretch"]:
            raise ValueError("model.context requires model.stretch")
        if not 1 <= fields.get("ensemble_size", 1) <= (16 if fields.get("context") else 1):
            raise ValueError("model.ensemble_size must be in [1, 16], and requires model.context")
        if self.backbone and not fields.get("context", True):
            raise ValueError("only lite and a model with model.context have a backbone")
        return self

    @model_validator(mode="after")
    def _validate_image_sizes(self) -> Self:
        for stage in filter(None, (self.finetune, self.fit)):
            for source in stage.sources:
                if source.context_only and (
                    not getattr(self.model, "context", False) or getattr(source, "size", None)
                ):
                    raise ValueError(
                        "context_only requires model.context, and a source with no size"
                    )
                if source.context_only and not stage.context_rate:
                    raise ValueError("context_only requires a context_rate above 0")
                if not isinstance(source, PairSource) or (source.size, source.zoom) == (None, 1):
                    continue
                if not self.model.supports_native or source.occlusions:
                    raise ValueError("size and zoom need metaue or mtur, and no occlusions")
                if not source.size or source.size <= self.model.size or source.size % 16:
                    raise ValueError("a source's size must be a multiple of 16, above model.size")
        return self

    def get_stage(self, name: StageName) -> Stage:
        """Return the stage `name`. Raises `InputError` if the recipe does not define it."""
        stage: Stage | None = getattr(self, name)
        if stage is None:
            raise InputError(f"the recipe has no '{name}' section")
        return stage


def _merge_overrides(base: object, overrides: Any) -> Any:
    """Return `base` with `overrides` applied. Mappings are merged; other values are replaced."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merge_overrides(base.get(key), value) for key, value in overrides.items()}


def _parse_yaml(text: bytes | str, origin: object) -> object:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def _read_document(name: str, directory: Path, visited: tuple[Path, ...] = ()) -> object:
    """Read `name`, a path relative to `directory` or a bundled recipe, and resolve `extends`."""
    recipes = get_bundled_path("config/recipes")
    path = directory / name if (directory / name).is_file() else recipes / f"{name}.yaml"
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in recipes.glob("*.yaml")))
        raise InputError(f"unknown recipe '{name}': expected a file, or one of {names}")
    if path.resolve() in visited:
        raise InputError(f"{path} extends itself")
    document = _parse_yaml(path.read_bytes(), path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must contain a mapping, with keys such as 'model:'")
    if "extends" not in document:
        return document
    base = _read_document(str(document.pop("extends")), path.parent, (*visited, path.resolve()))
    return _merge_overrides(base, document)


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Read and validate a recipe.

    Args:
        name: The path of a YAML file, or the name of a bundled recipe.
        overrides: Strings of the form `section.key=value`, where the value is YAML.

    Raises:
        InputError: The recipe is missing or invalid. The message names each invalid key.
    """
    document = _read_document(name, Path())
    for override in overrides:
        keys, separator, text = override.partition("=")
        if not separator:
            raise InputError(f"--set {override}: expected section.key=value")
        value = _parse_yaml(text, f"--set {override}")
        for key in reversed(keys.split(".")):
            value = {key: value}
        document = _merge_overrides(document, value)
    try:
        return Recipe.model_validate(document)
    except ValidationError as error:
        unknown_key_types = ("extra_forbidden", "unexpected_keyword_argument")
        messages = (
            f"{'.'.join(map(str, detail['loc'])) or 'recipe'}: "
            + ("unknown key" if detail["type"] in unknown_key_types else detail["msg"])
            for detail in error.errors()
        )
        raise InputError(f"{name}: {'; '.join(messages)}") from error
