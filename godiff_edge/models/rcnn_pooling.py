"""RoIAlign over a feature pyramid, as weighted sums of the rows of one table.

The table has a row of channels for each cell of each level of each image, which is how a channels-last map
lies in memory. A bin of a box is then the sum of 16 rows: 2 x 2 sample points, each between 2 x 2 cells.
That needs no branch per level, and reads memory in order where the usual kernels jump between channels.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from godiff_edge.models.detector import FullPrecision

STRIDES = (4, 8, 16, 32, 64)
POOLED_LEVELS = 4  # The coarsest level only makes proposals.
SAMPLES = 2  # Per bin, along each axis.
_LEVEL_AREAS = (112**2, 224**2, 448**2)  # Square pixels at which a box moves up a level (the FPN paper).

Shapes = Sequence[tuple[int, int]]  # Height and width of each level.


def shapes_of(maps: Sequence[Tensor]) -> Shapes:
    return tuple((int(level.shape[2]), int(level.shape[3])) for level in maps)


def as_table(maps: Sequence[Tensor]) -> Tensor:
    """[B * cells, C] from a [B, C, h, w] map per level."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1).flatten(0, 1)


def level_starts(shapes: Shapes) -> list[int]:
    """The first row of each level within an image, and then the rows per image."""
    return [0, *accumulate(height * width for height, width in shapes)]


class Taps(FullPrecision):
    """The rows, and their weights, that make up each bin: both [boxes * side * side, 16]."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, boxes: Tensor, images: Tensor, shapes: Shapes) -> tuple[Tensor, Tensor]:
        """`boxes` [n, 4] lie within their images; `images` [n] says which of the batch that is."""
        starts = level_starts(shapes)
        levels = boxes.new_tensor([(STRIDES[i], *shapes[i], starts[i]) for i in range(POOLED_LEVELS)])
        areas = (boxes[:, 2:3] - boxes[:, 0:1]) * (boxes[:, 3:4] - boxes[:, 1:2])
        level = levels[(areas >= boxes.new_tensor(_LEVEL_AREAS)).float().sum(1).long()]
        stride, height, width, start = (level[:, column, None, None] for column in range(4))
        x1, y1, x2, y2 = (boxes[:, column, None, None] / stride for column in range(4))
        xs, x_weights = self._along(x1, x2, width)
        ys, y_weights = self._along(y1, y2, height)
        # FP32 counts exactly within one image, but not within a batch.
        lines = (ys * width + start).int() + images.int()[:, None, None] * starts[-1]
        rows = lines[:, :, None, :, None] + xs.int()[:, None, :, None, :]
        weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
        return rows.reshape(-1, (2 * SAMPLES) ** 2), weights.reshape(-1, (2 * SAMPLES) ** 2)

    def _along(self, start: Tensor, end: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Cells and weights [n, side, 4] along one axis, by the rules of torchvision's `roi_align`."""
        count = self.side * SAMPLES
        shares = start.new_tensor([(i + 0.5) / count for i in range(count)]).view(self.side, SAMPLES)
        points = start + (end - start).clamp(min=1.0) * shares
        scale = (points <= cells).float() / SAMPLES  # A point past the edge counts as zero.
        points = torch.minimum(points, cells - 1)
        low = points.floor()
        upper_weight = (points - low) * scale
        neighbours = torch.cat([low, torch.minimum(low + 1, cells - 1)], -1)
        return neighbours, torch.cat([scale - upper_weight, upper_weight], -1)


def pool_for_training(table: Tensor, shapes: Shapes, boxes: Sequence[Tensor], side: int) -> Tensor:
    """[n, C, side, side] for each image's `boxes`, without holding the 16 rows of each bin."""
    images = torch.cat([torch.full_like(some[:, 0], image) for image, some in enumerate(boxes)])
    rows, weights = Taps(side)(torch.cat(list(boxes)), images, shapes)
    bins = functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    return bins.view(-1, side, side, table.shape[1]).permute(0, 3, 1, 2)


class FixedShapePooling(nn.Module):
    """[B * R, side, side, C] for boxes [B, R, 4], by one Gather and one MatMul."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.taps = Taps(side)

    def forward(self, table: Tensor, shapes: Shapes, boxes: Tensor) -> Tensor:
        images = torch.tensor([i for i in range(int(boxes.shape[0])) for _ in range(int(boxes.shape[1]))])
        rows, weights = self.taps(boxes.flatten(0, 1), images.to(boxes.device), shapes)
        bins = weights[:, None] @ functional.embedding(rows, table)
        return bins.reshape(-1, self.taps.side, self.taps.side, int(table.shape[1]))
