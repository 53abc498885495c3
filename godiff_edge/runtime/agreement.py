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
    share: float  # The least share of detections that must have a counterpart.


# Rounding can tip suppression to a neighbouring box, so even FP32 need not match row for row.
TOLERANCES = {
    "fp32": Tolerance(iou=0.95, score=0.01, mask=0.02, share=0.95),
    "fp16": Tolerance(iou=0.8, score=0.05, mask=0.1, share=0.8),
    "int8": Tolerance(iou=0.5, score=0.25, mask=0.25, share=0.7),
}


@dataclass(frozen=True)
class Agreement:
    tolerance: Tolerance
    compared: int = 0  # Of both sides together.
    matched: int = 0

    @property
    def holds(self) -> bool:
        return self.matched >= self.tolerance.share * self.compared

    def __str__(self) -> str:
        return f"{self.matched} of {self.compared} detections match, and {self.tolerance.share:.0%} must"


def compare(expected: Outputs, found: Outputs, tolerance: Tolerance, min_score: float) -> Agreement:
    """Match the detections of any number of frames. `min_score` is the graph's own cut-off."""
    compared = matched = 0
    for index in range(len(expected["count"])):
        ours, theirs = _rows(expected, index), _rows(found, index)
        if not all(np.isfinite(values[index]).all() for values in found.values()):
            compared += found["scores"].shape[1]
            continue
        slack = tolerance.score * ours["scores"].max(initial=min_score)
        pairs = _pairs(ours, theirs, tolerance, slack)
        for rows, other, has_pair in ((ours, theirs, pairs.any(1)), (theirs, ours, pairs.any(0))):
            # A row close to the other side's cut-off may have fallen just short of it there.
            is_full = len(other["scores"]) == expected["scores"].shape[1]
            cut_off = max(other["scores"].min(), min_score) if is_full else min_score
            missing = ~has_pair & (rows["scores"] > cut_off + slack)
            compared += int(has_pair.sum() + missing.sum())
            matched += int(has_pair.sum())
    return Agreement(tolerance, compared, matched)


def _rows(outputs: Outputs, index: int) -> Outputs:
    count = max(int(outputs["count"][index]), 0)
    return {name: values[index, :count] for name, values in outputs.items() if name != "count"}


def _pairs(ours: Outputs, theirs: Outputs, tolerance: Tolerance, slack: float) -> NDArray[np.bool_]:
    """[n, m]: which rows are the same detection."""
    # A pixel's margin, so that a box clipped to a line still overlaps itself.
    margin = np.array([-0.5, -0.5, 0.5, 0.5])
    first, second = ours["boxes"][:, None] + margin, theirs["boxes"][None] + margin
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    overlap = sides.clip(0).prod(-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second))
    pairs = (
        (overlap >= tolerance.iou * (areas - overlap))
        & (ours["labels"][:, None] == theirs["labels"])
        & (np.abs(ours["scores"][:, None] - theirs["scores"]) <= slack)
    )
    if "masks" in ours:
        rows, columns = pairs.nonzero()
        difference = np.abs(ours["masks"][rows] - theirs["masks"][columns]).mean((1, 2))
        pairs[rows, columns] = difference <= tolerance.mask
    return pairs
