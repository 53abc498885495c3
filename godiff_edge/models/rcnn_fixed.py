"""The R-CNNs for export: the same weights, with every list of boxes padded to a fixed length."""

from copy import deepcopy
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from godiff_edge.models.detector import FullPrecision
from godiff_edge.models.rcnn_pooling import POOLED_LEVELS, FixedShapePooling, as_table, shapes_of
from godiff_edge.models.rcnn_proposals import Proposals, decode, has_sides
from godiff_edge.models.selection import best_pairs
from godiff_edge.models.specs import RCNNSpec
from godiff_edge.models.suppression import Suppressed, suppress, take_rows

if TYPE_CHECKING:
    from godiff_edge.models.rcnn import RCNN

# Pairs of box and class that reach suppression. torchvision takes all that pass `min_score`.
_CANDIDATES = 1000


class Selection(FullPrecision):
    """From the box head's outputs, a row per proposal, to detections."""

    def __init__(self, spec: RCNNSpec, delta_weights: tuple[float, ...], native: bool) -> None:
        super().__init__()
        self.spec, self.delta_weights, self.native = spec, delta_weights, native

    def forward(
        self, logits: Tensor, deltas: Tensor, proposals: Tensor, real: Tensor, size: tuple[int, int]
    ) -> Suppressed:
        batch, count = int(proposals.shape[0]), int(proposals.shape[1])
        # Class 0 is the background.
        scores = logits.softmax(1).reshape(batch, count, -1)[:, :, 1:]
        deltas = deltas.reshape(batch, count, -1, 4)[:, :, 1:] / deltas.new_tensor(self.delta_weights)
        boxes = decode(deltas, proposals[:, :, None], size)
        valid = _first_rows(real, count)[..., None] & has_sides(boxes, 1e-2)
        return suppress(
            *best_pairs(boxes, scores * valid.float(), _CANDIDATES),
            iou=self.spec.nms_iou,
            min_score=self.spec.min_score,
            max_detections=self.spec.max_detections,
            native=self.native,
        )


class MaskSelection(FullPrecision):
    """[B, D, side, side]: each detection's mask for its own class."""

    def forward(self, logits: Tensor, labels: Tensor, count: Tensor) -> Tensor:
        masks = take_rows(logits, labels.long().reshape(-1, 1) + 1).sigmoid()
        masks = masks.reshape(int(labels.shape[0]), -1, int(masks.shape[2]), int(masks.shape[3]))
        return masks * _first_rows(count, int(labels.shape[1])).float()[..., None, None]


class FixedShapeRCNN(nn.Module):
    def __init__(self, detector: "RCNN", native: bool) -> None:
        super().__init__()
        self.detector = detector.eval()
        rpn, heads = detector.rpn, detector.heads
        self.propose = Proposals(rpn.pre_nms_top_n(), rpn.post_nms_top_n(), native)
        # Even on a CPU this is faster than ONNX's RoiAlign, which also wants channels first and floats.
        self.pool_boxes = FixedShapePooling(heads.box_roi_pool.output_size[0])
        # Pooling gives channels last. Reordering the weights once saves reordering every frame's features.
        self.box_head = deepcopy(heads.box_head)
        weight = self.box_head.fc6.weight
        weight.data = weight.data.unflatten(1, (detector.spec.neck_channels, -1)).transpose(1, 2).flatten(1)
        self.select = Selection(detector.spec, heads.box_coder.weights, native)
        if detector.predicts_masks:
            self.pool_masks = FixedShapePooling(heads.mask_roi_pool.output_size[0])
            self.select_masks = MaskSelection()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        rpn, heads = self.detector.rpn, self.detector.heads
        size = int(images.shape[2]), int(images.shape[1])
        maps = self.detector.pyramid(images)
        anchors = rpn.anchor_generator.per_level(shapes_of(maps), images.device)
        proposals, real = self.propose(*rpn.head(maps), anchors, size)
        table, shapes = as_table(maps[:POOLED_LEVELS]), shapes_of(maps[:POOLED_LEVELS])
        logits, deltas = heads.box_predictor(self.box_head(self.pool_boxes(table, shapes, proposals)))
        boxes, scores, labels, count = self.select(logits, deltas, proposals, real, size)
        if not self.detector.predicts_masks:
            return boxes, scores, labels, count
        logits = heads.mask_predictor(
            heads.mask_head(self.pool_masks(table, shapes, boxes).permute(0, 3, 1, 2))
        )
        return boxes, scores, labels, count, self.select_masks(logits, labels, count)


def _first_rows(count: Tensor, rows: int) -> Tensor:
    """[B, rows], true in each image's first `count` [B]."""
    return torch.arange(rows, device=count.device).float() < count[:, None].float()
