"""Anchors, and the proposals that they become, in fixed shapes. Training and export share them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

from godiff_edge.models.detector import FullPrecision
from godiff_edge.models.rcnn_pooling import STRIDES, Shapes, shapes_of
from godiff_edge.models.suppression import first_kept, survivors, take_rows

ASPECTS = (0.5, 1.0, 2.0)
PROPOSAL_IOU = 0.7
_LARGEST_LOG_SCALE = math.log(1000 / 16)  # As in torchvision's BoxCoder.


class Anchors(AnchorGenerator):
    """torchvision's anchors, but the same at any image size and under autocast.

    Its own take the features' type, in which BF16 is pixels off, and round the coarsest stride down where
    64 does not divide the image, so that crops and whole frames would disagree.
    """

    def __init__(self, smallest: int) -> None:
        sizes = tuple((smallest * stride // STRIDES[0],) for stride in STRIDES)
        super().__init__(sizes, (ASPECTS,) * len(STRIDES))

    def per_level(self, shapes: Shapes, device: torch.device) -> list[Tensor]:
        levels = []
        for cell, stride, (height, width) in zip(self.cell_anchors, STRIDES, shapes, strict=True):
            ys, xs = (torch.arange(0, n * stride, stride, device=device).float() for n in (height, width))
            y, x = torch.meshgrid(ys, xs, indexing="ij")
            levels.append((torch.stack([x, y, x, y], -1)[:, :, None] + cell.to(device)).reshape(-1, 4))
        return levels

    def forward(self, images: ImageList, maps: list[Tensor]) -> list[Tensor]:
        return [torch.cat(self.per_level(shapes_of(maps), maps[0].device))] * len(images.image_sizes)


def per_anchor(level: Tensor) -> Tensor:
    """[B, anchors, values] from a head's [B, A * values, h, w]."""
    return level.permute(0, 2, 3, 1).reshape(int(level.shape[0]), -1, int(level.shape[1]) // len(ASPECTS))


def decode(deltas: Tensor, references: Tensor, size: tuple[int, int]) -> Tensor:
    """Move and scale `references` [..., 4], and clip them to the image's width and height."""
    sides = references[..., 2:] - references[..., :2]
    centres = references[..., :2] + sides * (deltas[..., :2] + 0.5)
    halves = sides * deltas[..., 2:].clamp(max=_LARGEST_LOG_SCALE).exp() * 0.5
    boxes = torch.cat([centres - halves, centres + halves], -1)
    return torch.minimum(boxes.relu(), boxes.new_tensor(size * 2))


def has_sides(boxes: Tensor, least: float) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0] >= least) & (boxes[..., 3] - boxes[..., 1] >= least)


class Proposals(FullPrecision):
    """The best `count` boxes [B, count, 4] of each image, and how many [B] of them are real."""

    def __init__(self, per_level: int, count: int, native: bool) -> None:
        super().__init__()
        self.per_level, self.count, self.native = per_level, count, native

    def forward(
        self,
        objectness: Sequence[Tensor],
        deltas: Sequence[Tensor],
        anchors: Sequence[Tensor],
        size: tuple[int, int],
    ) -> tuple[Tensor, Tensor]:
        batch, most = int(objectness[0].shape[0]), min(self.per_level, int(anchors[0].shape[0]))
        levels = []
        for logits, moves, references in zip(objectness, deltas, anchors, strict=True):
            count = min(most, int(references.shape[0]))
            best, chosen = per_anchor(logits).flatten(1).float().topk(count)
            parts = [best[..., None], take_rows(per_anchor(moves), chosen).float(), references[chosen]]
            level = torch.cat(parts, -1)
            # A small level is filled up with anchors that have no area.
            levels.append(level if count == most else functional.pad(level, (0, 0, 0, most - count)))
        # Levels don't suppress each other, so each is a batch entry: five small matrices and not one large.
        candidates = torch.stack(levels, 1).flatten(0, 1)
        boxes = decode(candidates[..., 1:5], candidates[..., 5:], size)
        kept = survivors(boxes, has_sides(boxes, 1e-3), PROPOSAL_IOU, self.native).reshape(batch, -1)
        logits = torch.where(kept, candidates[..., 0].reshape(batch, -1), -1e9)
        logits, order = logits.topk(min(self.count, most * len(levels)))
        boxes = take_rows(boxes.reshape(batch, -1, 4), order)
        boxes, _, _, real = first_kept(boxes, logits, order, logits > -1e9, self.count)
        return boxes, real
