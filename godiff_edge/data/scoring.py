"""Average precision, for training, export and bench alike. Every figure is a percentage."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from godiff_edge.data import matching
from godiff_edge.data.matching import COCO_IOUS, Flags, Indices
from godiff_edge.data.records import Dataset, Detections

# Each tenth is the nearest float, unlike arange(0, 1.1, 0.1), with which 3 of 10 falls short of 0.3.
VOC_RECALLS = np.arange(11) / 10
COCO_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Ranking:
    """One class under one rule: its detections best first, and the objects there were to find."""

    frames: Indices
    hits: Flags
    false_alarms: Flags
    object_frames: Indices

    def precisions(self, recalls: NDArray[np.float64]) -> NDArray[np.float64]:
        """The best precision (0..1) at each recall or beyond."""
        at = np.flatnonzero(self.hits)
        found = np.arange(1, len(at) + 1)
        precision = found / (found + np.searchsorted(np.flatnonzero(self.false_alarms), at))
        best_beyond = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        return best_beyond[np.searchsorted(found / len(self.object_frames), recalls)]

    def ap(self, recalls: NDArray[np.float64]) -> float:
        return 100 * float(self.precisions(recalls).mean())


class Scores:
    """How well detections fit a data set. Each figure is worked out when it is first asked for.

    Means are over the classes that have objects, and are None where none has.
    """

    def __init__(self, dataset: Dataset, detections: Iterable[Detections]) -> None:
        self.classes = dataset.classes
        self.frame_count = len(dataset.samples)
        self.found = matching.gather_found(dataset.classes, detections, self.frame_count)
        self.truth = matching.gather_truth(dataset)
        self._pairs = matching.find_pairs(self.found, self.truth, len(self.classes))
        # By the VOC rule, per detection: the object that it found or -1, and whether it is a false alarm.
        self.matched, self.false_alarms = matching.match_voc(self.found, self.truth, self._pairs)

    @cached_property
    def voc_rankings(self) -> dict[str, Ranking]:
        return {
            name: Ranking(
                frames, self.matched[rows] >= 0, self.false_alarms[rows], self.truth.frames[objects]
            )
            for name, (rows, frames, objects) in self._by_class.items()
        }

    def coco_rankings(self, iou_index: int, size: str = "all") -> dict[str, Ranking]:
        bit = matching.coco_bit(size, iou_index)
        rankings = {}
        for name, (_, frames, objects) in self._by_class.items():
            counted = objects[self.truth.sizes[objects] & bit != 0]
            if len(counted):
                hits, false_alarms = (bits & bit != 0 for bits in self._coco_bits[name])
                rankings[name] = Ranking(frames, hits, false_alarms, self.truth.frames[counted])
        return rankings

    @cached_property
    def ap50(self) -> dict[str, float]:
        """VOC07 11-point AP at IoU 0.5."""
        return {name: ranking.ap(VOC_RECALLS) for name, ranking in self.voc_rankings.items()}

    @property
    def map50(self) -> float | None:
        return _mean(self.ap50.values())

    @property
    def map50_101(self) -> float | None:
        """COCO's AP50. Its 101 points move less by chance than VOC07's 11, so it suits comparisons."""
        return self.coco_map(iou_indices=[0])

    def coco_map(self, size: str = "all", iou_indices: Iterable[int] = range(len(COCO_IOUS))) -> float | None:
        """COCO AP of the objects of one size: by default over IoU 0.5 to 0.95."""
        return _mean(
            ranking.ap(COCO_RECALLS)
            for index in iou_indices
            for ranking in self.coco_rankings(index, size).values()
        )

    @cached_property
    def best_threshold(self) -> float | None:
        """The least score to keep for the best F1 over all classes together. None where nothing was found."""
        hits = self.matched >= 0
        if not hits.any():
            return None
        hit_scores = np.sort(self.found.scores[hits])
        false_scores = np.sort(self.found.scores[self.false_alarms])
        found = len(hit_scores) - np.searchsorted(hit_scores, hit_scores)
        false = len(false_scores) - np.searchsorted(false_scores, hit_scores)
        return float(hit_scores[np.argmax(found / (found + false + self.truth.is_object.sum()))])

    @cached_property
    def _by_class(self) -> dict[str, tuple[Indices, Indices, Indices]]:
        """Per class with objects: its rows of `found` best first, their frames, and its rows of `truth`."""
        groups = {}
        for label, name in enumerate(self.classes):
            objects = np.flatnonzero(self.truth.is_object & (self.truth.labels == label))
            if len(objects):
                rows = np.flatnonzero(self.found.labels == label)
                rows = rows[np.argsort(-self.found.scores[rows], kind="stable")]
                groups[name] = (rows, self.found.frames[rows], objects)
        return groups

    @cached_property
    def _coco_bits(self) -> dict[str, tuple[matching.Bits, matching.Bits]]:
        hits, false_alarms = matching.match_coco(self.found, self.truth, self._pairs, len(self.classes))
        return {name: (hits[rows], false_alarms[rows]) for name, (rows, _, _) in self._by_class.items()}


def score(dataset: Dataset, detections: Iterable[Detections]) -> Scores:
    """Score one `Detections` per sample, in the set's order. Classes are matched by name."""
    return Scores(dataset, detections)


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return sum(listed) / len(listed) if listed else None
