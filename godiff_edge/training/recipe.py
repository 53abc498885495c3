"""A training recipe. Free of torch, so that a wrong one is refused at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from godiff_edge.models.specs import ModelSpec, RCNNSpec, Side
from godiff_edge.settings import Settings, load_settings
from godiff_edge.weather.names import WEATHERS, Weather

Share = Annotated[float, Field(ge=0, le=1)]
RENDER = "render"


class Schedule(Settings):
    steps: PositiveInt
    batch: PositiveInt = 8  # Images per process, partners included.
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"  # SGD has a momentum of 0.9.
    learning_rate: PositiveFloat = 2e-3
    backbone_rate: PositiveFloat = 1.0  # The backbone's learning rate, as a multiple of the rest's.
    weight_decay: float = Field(0.05, ge=0)
    warmup: Share = 0.04  # Of the steps.
    drops: tuple[Share, ...] | None = None  # Where the rate falls tenfold. Without, it falls linearly.
    clip_norm: PositiveFloat | None = None
    averaging: Share = 0.1  # The weights that are kept average about this last share of the steps.
    frozen_stages: int = Field(0, ge=0, le=4)  # From 1 on, the stem too.
    frozen_norms: bool = False  # Keep the backbone's batch norms as pretrained; for small batches.
    start_from: Path | None = None  # A run with the same model and classes.
    validations: PositiveInt = 2
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    workers: int | None = Field(None, ge=0)  # Loader processes; by default, what the cores allow.


class Crops(Settings):
    size: tuple[Side, Side] | None = None  # Width and height; by default the model's input size.
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.8, 1.25)  # Against the scale at inference.
    # Width over height changes by up to exp(stretch). Where it is off, it is no part of a job's identity.
    stretch: Share = Field(0, exclude_if=lambda stretch: not stretch)
    # Crops that are tiles, one object each. With nothing else, any area without seams passes for a truck.
    mosaic: Share = 0
    tile_margin: int = Field(40, ge=16)  # Pixels of an object's surroundings in its tile.
    on_object: Share = 0.9  # Crops placed on an object; the rest fall anywhere in any frame.
    balance: Share = 0.5  # 0 picks every object as often, 1 every class.
    colour: Share = 0.3  # The strength of the changes in brightness, contrast and saturation.
    distortion: Share = 0  # Crops given a random tone curve, filter, uneven light and grain.
    flip: bool = True


class Pseudo(Settings):
    generator: str = RENDER  # `render` runs inside the loader; otherwise a generation recipe, run first.
    weathers: tuple[Weather, ...] = Field(WEATHERS, min_length=1)  # For `render`. Repeat one to favour it.
    paired: bool = True  # Each crop comes twice: as it is, and in a pseudo-target domain.
    share: Share = 0.5  # Without pairs: the share of crops that come in a pseudo-target domain.


class Csn(Settings):
    probability: Share = 0.1  # Per stage and step.
    most_layers: PositiveInt = 2
    covariance_weight: float = Field(0.2, ge=0)
    covariance: Literal["correlation", "gram"] = "correlation"  # `gram` is the paper's literal form.


class OAMix(Settings):
    """With `model.oa_loss` it makes each image's second view. Without, it replaces the image."""

    chains: int = Field(1, ge=1, le=8)  # OA-DG has 1 on the Diverse Weather Dataset and 3 on Cityscapes.
    more_colour: bool = True  # Inversion, saturation, contrast, brightness, sharpness. Off on Cityscapes.


class Teacher(Settings):
    model: str = "facebook/dinov2-small"  # A hub name or a folder.
    weight: PositiveFloat = 1.5
    frames: PositiveInt = 4000  # The most that it looks at.


class TrainRecipe(Settings):
    seed: int = Field(0, ge=0, lt=2**32)
    model: ModelSpec
    train: Schedule
    crops: Crops = Crops()
    pseudo: Pseudo | None = None
    csn: Csn | None = None
    oamix: OAMix | None = None
    teacher: Teacher | None = Field(None, exclude_if=lambda teacher: not teacher)  # As for crops.stretch.

    @property
    def paired(self) -> bool:
        return self.pseudo is not None and self.pseudo.paired

    @property
    def has_oa_loss(self) -> bool:
        return isinstance(self.model, RCNNSpec) and self.model.oa_loss is not None

    @model_validator(mode="after")
    def _check_views(self) -> "TrainRecipe":
        if self.has_oa_loss and self.oamix is None:
            raise ValueError("model.oa_loss compares each image with its OA-Mix view. Add `oamix: {}`.")
        if self.teacher and self.model.family != "edge":
            raise ValueError("Only the edge detector learns from a teacher. Set teacher=null.")
        return self

    @model_validator(mode="after")
    def _check_pairs(self) -> "TrainRecipe":
        if (self.paired or self.csn) and self.train.batch % 2:
            raise ValueError(f"train.batch must be even, since images come in pairs, not {self.train.batch}.")
        if self.csn and self.csn.covariance_weight and not self.paired:
            raise ValueError(
                "The covariance loss compares a crop with its own pseudo-target version. "
                "Set pseudo.paired=true, or csn.covariance_weight=0."
            )
        return self


def load_recipe(name: str | Path, overrides: Sequence[str] = ()) -> TrainRecipe:
    """A shipped training recipe or a YAML file, with overrides such as `train.steps=300`."""
    return load_settings(TrainRecipe, "training recipe", name, overrides)
