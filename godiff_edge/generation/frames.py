"""Which source frames a job works on, and each one's seed."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from godiff_edge.data.images import read_sample
from godiff_edge.data.records import Dataset, Image, Sample
from godiff_edge.errors import UserError
from godiff_edge.files import hash_value
from godiff_edge.generation.recipe import GenerateRecipe

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Frame:
    """A source frame."""

    index: int  # In the source set.
    key: str
    sample: Sample


def choose_frames(recipe: GenerateRecipe, data: Dataset) -> list[Frame]:
    if not data.samples:
        raise UserError(f"The data set '{data.name}' has no images.")
    frames = [Frame(index, data.key(sample), sample) for index, sample in enumerate(data.samples)]
    return spread(frames, recipe.images or len(frames), recipe.seed)


def spread(items: Sequence[T], count: int, seed: int) -> list[T]:
    """At most `count` of `items`, in order, drawn from all of them: neighbours often show the same street."""
    return [items[index] for index in sorted(np.random.default_rng(seed).permutation(len(items))[:count])]


def seed_of(*parts: object) -> int:
    return int(hash_value(parts)[:13], 16)  # 52 bits, which any JSON reader holds exactly.


def readable(frames: Sequence[Frame]) -> Iterator[tuple[Frame, Image]]:
    """Each frame with its pixels. One damaged file must not end a job of days, so it is named and skipped."""
    for frame in frames:
        try:
            yield frame, read_sample(frame.sample)
        except UserError as error:
            logger.warning("Skipped: %s", error)
