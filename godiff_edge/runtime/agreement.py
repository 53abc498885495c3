"""Whether two runs of one detector found the same things.

Rows are compared as sets, since ties have no set order, and each side must explain the other's rows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from godiff_edge.runtime.predictor import Outputs


@dataclass(frozen=True)
class Tolerance:
    iou: float  # The least overlap of a detection and its counterpart.
    score: float  # The most by which their scores may differ, as a share of the frame's best score.
    mask: float  # The most by which their masks may differ, as a mean probability.
    share: float  # The least share of detections that must have a counterpart, weighted by score.


# Rounding can tip suppression to a neighbouring box, so even FP32 need not match row for row.
TOLERANCES = {
    "fp32": Tolerance(iou=0.95, score=0.01, mask=0.02, share=0.95),
    "fp16": Tolerance(iou=0.8, score=0.05, mask=0.1, share=0.8),
    "int8": Tolerance(iou=0.5, score=0.25, mask=0.25, share=0.7),
}
_TIE = 1e-5  # Scores this close, relatively, are ordered by rounding, and so is their suppression.
_LONG_LIST = 10  # Rows. A list this long may have been ended by a cap on candidates.


@dataclass(frozen=True)
class Agreement:
    tolerance: Tolerance
    compared: int  # Of both sides together.
    share: float  # 0 where there were detections and none could be compared.

    @property
    def holds(self) -> bool:
        return self.share >= self.tolerance.share

    def __str__(self) -> str:
        return f"{self.share:.0%} of {self.compared} detections match, and {self.tolerance.share:.0%} must"


def compare(expected: Outputs, found: Outputs, tolerance: Tolerance, min_score: float) -> Agreement:
    """Match the detections of any number of frames. `min_score` is the graph's own cut-off."""
    if not all(np.isfinite(values).all() for values in found.values()):
        return Agreement(tolerance, int(expected["count"].sum()), 0.0)
    matched, missed = [], []
    for index in range(len(expected["count"])):
        ours, theirs = _rows(expected, index), _rows(found, index)
        slack = tolerance.score * ours["scores"].max(initial=min_score)
        pairs = _pairs(ours, theirs, tolerance, slack)
        for rows, other, has_pair in ((ours, theirs, pairs.any(1)), (theirs, ours, pairs.any(0))):
            scores = rows["scores"]
            cut_off = _cut_off(other["scores"], scores, expected["scores"].shape[1], slack) or min_score
            # A row close to the other side's cut-off may have fallen just short of it there.
            is_excused = scores <= cut_off + slack
            is_excused |= (np.abs(scores[:, None] - scores) <= _TIE * scores).sum(1) >= _LONG_LIST
            matched += scores[has_pair].tolist()
            missed += scores[~has_pair & ~is_excused].tolist()
    if not matched:
        return Agreement(tolerance, len(missed), float(not missed and not expected["count"].any()))
    return Agreement(tolerance, len(matched) + len(missed), sum(matched) / sum(matched + missed))


def overlaps(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float64]:
    """[n, m] IoU, with half a pixel's margin, so that a box clipped to a line still overlaps itself."""
    margin = np.array([-0.5, -0.5, 0.5, 0.5])
    rows, columns = first[:, None] + margin, second[None] + margin
    sides = np.minimum(rows[..., 2:], columns[..., 2:]) - np.maximum(rows[..., :2], columns[..., :2])
    shared = sides.clip(0).prod(-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (rows, columns))
    return shared / np.maximum(areas - shared, 1e-9)


def _rows(outputs: Outputs, index: int) -> Outputs:
    count = max(int(outputs["count"][index]), 0)
    return {name: values[index, :count] for name, values in outputs.items() if name != "count"}


def _cut_off(
    scores: NDArray[np.float32], others: NDArray[np.float32], most: int, slack: float
) -> float | None:
    """The score at which a cap ended the list: it is full, or it is long and ends where the other does."""
    are_long = min(len(scores), len(others)) >= _LONG_LIST
    is_capped = len(scores) == most or (are_long and abs(scores.min() - others.min()) <= slack)
    return float(scores.min()) if is_capped else None


def _pairs(ours: Outputs, theirs: Outputs, tolerance: Tolerance, slack: float) -> NDArray[np.bool_]:
    """[n, m]: which rows are the same detection."""
    pairs = (
        (overlaps(ours["boxes"], theirs["boxes"]) >= tolerance.iou)
        & (ours["labels"][:, None] == theirs["labels"])
        & (np.abs(ours["scores"][:, None] - theirs["scores"]) <= slack)
    )
    if "masks" in ours:
        rows, columns = pairs.nonzero()
        difference = np.abs(ours["masks"][rows] - theirs["masks"][columns]).mean((1, 2))
        pairs[rows, columns] = difference <= tolerance.mask
    return pairs
