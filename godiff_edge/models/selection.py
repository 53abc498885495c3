"""Picking and padding detections, for the families whose libraries return lists of any length."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from godiff_edge.models.suppression import take_rows


def best_pairs(boxes: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The boxes, scores and labels of the best pairs of box and class, from [B, N, C, 4] and [B, N, C]."""
    rows, classes = int(scores.shape[1]), int(scores.shape[2])
    best, pairs = scores.flatten(1).topk(min(count, rows * classes))
    labels = torch.arange(classes, device=scores.device).repeat(rows)
    return take_rows(boxes.flatten(1, 2), pairs), best, labels[pairs]


def padded(found: Sequence[Mapping[str, Tensor]], rows: int) -> dict[str, Tensor]:
    """Each image's best `rows` detections as `runtime.predictor.Outputs`."""
    outputs = {
        name: values.new_zeros(
            (len(found), rows, *values.shape[1:]), dtype=torch.int32 if name == "labels" else torch.float32
        )
        for name, values in found[0].items()
    }
    outputs["count"] = outputs["labels"].new_zeros(len(found))
    for image, detections in enumerate(found):
        order = detections["scores"].argsort(descending=True, stable=True)[:rows]
        outputs["count"][image] = len(order)
        for name, values in detections.items():
            outputs[name][image, : len(order)] = values[order]
    return outputs
