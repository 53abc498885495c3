"""What is recorded of each generated image, and of the whole result."""

from typing import Any, Literal

from pydantic import BaseModel

from godiff_edge.files import Description
from godiff_edge.generation.frames import Frame, seed_of
from godiff_edge.generation.recipe import DomainName

GENERATION_FILE = "generation.json"
LABELS_FILE = "annotations.json"  # In each domain's folder.

Verdict = Literal["kept", "rejected", "unconditioned"]


class Made(BaseModel):
    """One line of a domain's records.jsonl. Each list has an entry per box of the source frame."""

    domain: str
    file: str  # Within the domain's folder.
    source: str  # The source frame's `Dataset.key`.
    frame: int  # Its position in the source set.
    seed: int
    size: tuple[int, int]
    verdicts: list[Verdict]
    prompt: str | None = None
    phrases: list[str | None] | None = None
    unet_evaluations: int | None = None
    scores: list[float | None] | None = None  # The filter's cosines.
    rbf: list[float | None] | None = None  # The same as the paper's kernel.
    thresholds: list[float | None] | None = None
    discarded: bool = False  # Too few boxes were kept, so the image is not in the data set.

    @staticmethod
    def of(frame: Frame, domain: str, size: tuple[int, int], recipe_seed: int) -> "Made":
        return Made(
            domain=domain,
            file=f"images/{frame.index:06d}.jpg",
            source=frame.key,
            frame=frame.index,
            seed=seed_of(recipe_seed, domain, frame.key),
            size=size,
            verdicts=["kept"] * len(frame.sample.boxes),
        )


class Retention(BaseModel):
    kept: int = 0
    boxes: int = 0


class DomainSummary(BaseModel):
    images: int
    discarded: int
    by_class: dict[str, Retention]
    by_size: dict[str, Retention]

    @property
    def overall(self) -> Retention:
        rows = self.by_class.values()
        return Retention(kept=sum(row.kept for row in rows), boxes=sum(row.boxes for row in rows))


class GenerationInfo(Description):
    format: str = "godiff-edge generation"
    version: int = 1
    generator: str
    source: str  # The source set's name.
    inputs: dict[str, str]  # The hashes of the source set and of the model.
    recipe: dict[str, Any]
    domains: dict[DomainName, DomainSummary]
    unreadable: list[str]  # Source frames that were skipped.
