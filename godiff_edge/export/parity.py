"""Holding a graph's detections against torch's, on real frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray

from godiff_edge.data.records import Image
from godiff_edge.runtime.agreement import TOLERANCES, Agreement, compare, overlaps
from godiff_edge.runtime.predictor import Backend, Outputs, Predictor


def batches_of(predictor: Predictor, frames: Iterable[Image]) -> Iterator[NDArray[np.uint8]]:
    return map(predictor.preprocess, chunked(frames, predictor.batch))


@dataclass(frozen=True, eq=False)
class Parity:
    images: NDArray[np.uint8]  # [frames, H, W, 3]
    expected: Outputs  # What torch found, a row for each frame.
    min_score: float

    @classmethod
    def of(cls, run: Predictor, frames: Iterable[Image], min_score: float) -> "Parity":
        batches = list(batches_of(run, frames))
        return cls(np.concatenate(batches), _joined([run.backend.run(batch) for batch in batches]), min_score)

    @property
    def best_score(self) -> float:
        return float(self.expected["scores"].max())

    def busiest(self, batch: int) -> NDArray[np.uint8]:
        """A batch of the frames with the surest detections."""
        return self.images[np.resize(np.argsort(-(self.expected["scores"] ** 2).sum(1)), batch)]

    def batches(self, batch: int) -> Iterator[NDArray[np.uint8]]:
        """The last is filled up with the first frames."""
        count = len(self.images)
        return (self.images[np.arange(start, start + batch) % count] for start in range(0, count, batch))

    def outputs(self, backend: Backend, batch: int) -> Outputs:
        found = _joined([backend.run(images) for images in self.batches(batch)])
        return {name: values[: len(self.images)] for name, values in found.items()}

    def agreement(self, found: Outputs, precision: str) -> Agreement:
        return compare(self.expected, found, TOLERANCES[precision], self.min_score)

    def distortion(self, found: Outputs) -> float:
        """From 0 for torch's own detections to 1 for none in common. Smooth, so that it can rank layers."""
        kept = total = 0.0
        for index in range(len(self.images)):
            ours, theirs = self.expected["scores"][index], np.nan_to_num(found["scores"][index])
            likeness = np.nan_to_num(overlaps(self.expected["boxes"][index], found["boxes"][index]))
            likeness *= self.expected["labels"][index][:, None] == found["labels"][index]
            likeness *= np.minimum.outer(ours, theirs) / np.maximum.outer(ours, theirs).clip(1e-9)
            kept += likeness.max(1) @ ours**2 + likeness.max(0) @ theirs**2
            total += ours @ ours + theirs @ theirs
        return 1 - float(kept / total)


def _joined(batches: Sequence[Outputs]) -> Outputs:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
