"""The generation recipe. Free of torch and NumPy, so that a wrong one is refused at once."""

from string import Formatter
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, ValidationInfo, field_validator, model_validator

from godiff_edge.errors import UserError, suggestion
from godiff_edge.settings import Settings
from godiff_edge.weather.names import WEATHERS, Weather

KIND = "generation recipe"
DEFAULT_CLIP = "timm/vit_large_patch14_clip_336.openai"  # The model of CMMD and of the paper's filter.

DomainName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]  # It names a folder.
Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Words = Annotated[tuple[Word, ...], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Style(Settings):
    """The words of one domain. Each image draws one weather and one time, and has every descriptor."""

    weather: Words
    time: Words
    descriptors: tuple[Word, ...] = ()
    render: Weather | None = None  # The rendered weather that stands for it in editing and fine-tuning.


class ClassWords(Settings):
    nouns: Words
    actions: Words
    aliases: tuple[Word, ...] = ()  # Other data sets' names for the class.


class Prompts(Settings):
    styles: dict[DomainName, Style]
    source: DomainName = "daytime-sunny"  # The style of the source data.
    scenes: Words = ("street",)
    classes: dict[Word, ClassWords] = {}
    other_actions: Words = ("standing",)  # For a class without an entry, whose name is its noun.
    vocabulary: tuple[Word, ...] = ()  # What the tagger chooses from. Empty: no tags, and no tagger.
    tags: int = Field(4, ge=1, le=20)
    tagger: str = DEFAULT_CLIP
    decoder: str | None = None  # A sequence-to-sequence model that words the tags. None: `image_template`.
    image_template: Word = "A photo of a {weather} {scene} during {time}"
    object_template: Word = "A {object} is {action} in a {weather} {scene} during {time}."
    negative: str = ""

    @field_validator("image_template", "object_template")
    @classmethod
    def _check_placeholders(cls, template: str, info: ValidationInfo) -> str:
        of_object = info.field_name == "object_template"
        known = {"weather", "scene", "time"} | ({"object", "action"} if of_object else set())
        fields = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
        for name, form, conversion in fields:
            if name not in known or form or conversion:
                raise ValueError(f"a placeholder is one of {', '.join(f'{{{n}}}' for n in sorted(known))}")
        if of_object and all(name != "object" for name, _, _ in fields):
            raise ValueError("it must hold {object}")
        return template


class Sampler(Settings):
    solver: Literal["plms", "dpm"] = "plms"
    steps: int = Field(50, ge=1, le=500)
    guidance: float = Field(7.5, ge=1, le=30)  # 1 turns it off, which halves the work.
    grounded_share: float = Field(0.75, gt=0, le=1)  # The first steps, in which the boxes are heeded.
    instance_share: Share = 0.36  # The first steps, in which each object is also denoised alone.
    scaleu: bool = True


class Edit(Settings):
    strength: float = Field(0.5, ge=0.05, le=1)  # How far along the noise schedule the start is taken.
    hold_cells: float = Field(8, ge=0)  # An object under this many latent cells is edited less, in step.


class Encoder(Settings):
    kind: Literal["open_clip", "dinov2"] = "open_clip"
    model: str = DEFAULT_CLIP
    side: int | None = Field(None, ge=28, le=1024)  # Pixels. None: CLIP's own, or 224 for DINOv2.


class Filter(Settings):
    form: Literal["per-image", "paper"] = "per-image"
    # A generated crop is compared with: its source crop's embedding, as in the paper; its class's mean
    # embedding, since a car drawn from noise is another car; or, after an edit, its source crop's patches.
    compare: Literal["embedding", "class", "patches"] = "embedding"
    encoder: Encoder = Encoder()
    cosine: Annotated[float, Field(ge=-1, le=1)] | None = None  # A fixed threshold. None: calibrate.
    catch: float = Field(0.95, gt=0, lt=1)  # The share of mismatched crops that calibration rejects.
    calibration_images: int = Field(300, ge=1)
    gamma: float = Field(0.005, gt=0)
    min_kept: Share = 0.25  # An image that keeps a smaller share of its judged boxes is left out.


class Finetune(Settings):
    steps: int = Field(20_000, ge=1)
    batch: int = Field(8, ge=1, le=1024)  # Per process.
    learning_rate: float = Field(5e-5, gt=0, lt=1)
    warmup_steps: int = Field(500, ge=0)
    weights: Literal["grounding", "all"] = "grounding"
    rendered: tuple[DomainName, ...] = ()  # Styles whose rendered weather is learnt beside the source.
    object_weight: float = Field(4, ge=1)  # Of the loss inside the smallest boxes, against the background.
    drop_conditions: Share = 0.1  # Guidance needs a model that also works without them.
    recompute: bool = True  # Gradient checkpointing.


class GenerateRecipe(Settings):
    generator: Literal["render", "diffusion", "diffusion-edit"]
    seed: int = Field(0, ge=0, lt=2**32)
    domains: tuple[DomainName, ...] = Field(WEATHERS, min_length=1)
    images: int | None = Field(None, ge=1)  # Use only so many source frames, drawn by the seed.

    # The rest is for the two diffusion generators.
    model: str = "xudongw/InstanceDiffusion/instancediffusion_sd15.pth"
    base_model: str = "stable-diffusion-v1-5/stable-diffusion-v1-5"  # Completes a .pth `model`.
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    resolution: int = Field(512, ge=16, le=2048)  # The side of a square with the frame's area.
    max_objects: int = Field(30, ge=1, le=300)
    batch: int = Field(4, ge=1, le=256)
    prompts: Prompts | None = None
    sampler: Sampler = Sampler()
    edit: Edit = Edit()
    filter: Filter | None = None
    finetune: Finetune = Finetune()

    @model_validator(mode="after")
    def _check_together(self) -> "GenerateRecipe":
        if len(set(self.domains)) < len(self.domains):
            raise ValueError("domains: a name is given twice")
        if self.generator == "render":
            if extra := self.model_fields_set - {"generator", "seed", "domains", "images"}:
                defaults = {name: type(self).model_fields[name].default for name in extra}
                if changed := sorted(name for name in extra if getattr(self, name) != defaults[name]):
                    raise ValueError(f"{', '.join(changed)}: the render generator has no such setting")
            for name in self.domains:
                if name not in WEATHERS:
                    raise ValueError(f"domains: the renderer has no '{name}'. {suggestion(name, WEATHERS)}")
            return self
        if self.prompts is None:
            raise ValueError(f"prompts: missing. Start from `godiff-edge recipes {self.generator}`")
        styles = self.prompts.styles
        for name in (*self.domains, self.prompts.source, *self.finetune.rendered):
            if name not in styles:
                raise ValueError(f"prompts.styles has no words for '{name}'. {suggestion(name, styles)}")
        for name in self.finetune.rendered:
            if styles[name].render is None:
                raise ValueError(f"finetune.rendered: prompts.styles.{name} names no weather under `render`")
        if self.generator == "diffusion-edit" and self.sampler.solver != "dpm":
            raise ValueError("sampler.solver: editing starts part of the way along, which needs 'dpm'")
        return self

    @property
    def wording(self) -> Prompts:
        """`prompts`, which every diffusion recipe has."""
        assert self.prompts is not None
        return self.prompts


def check_tunable(recipe: GenerateRecipe) -> None:
    if recipe.generator == "render":
        raise UserError("The render generator has no weights. Fine-tune `diffusion` or `diffusion-edit`.")
