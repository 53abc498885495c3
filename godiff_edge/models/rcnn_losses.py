"""torchvision's R-CNN losses, with ignored regions, and with gradients only where there are any."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.roi_heads import RoIHeads, maskrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import box_iou

from godiff_edge.errors import UserError
from godiff_edge.models.detector import Target
from godiff_edge.models.ignoring import in_ignored_region
from godiff_edge.models.rcnn_pooling import Shapes, level_starts, pool_for_training
from godiff_edge.models.rcnn_proposals import ASPECTS

_BACKGROUND, _LEFT_OUT = 0, -1  # The labels that torchvision's sampler knows; objects are above 0.


def proposal_losses(
    rpn: RegionProposalNetwork, table: Tensor, shapes: Shapes, anchors: Tensor, targets: Sequence[Target]
) -> dict[str, Tensor]:
    """Of some 100,000 anchors an image, 256 are sampled, so the head runs again on those alone.

    The gradients are the same, and the head's backward pass, a sixth of a step's arithmetic, is saved.
    """
    wanted = [{"boxes": target.boxes} for target in targets]
    labels, matched = rpn.assign_targets_to_anchors([anchors] * len(targets), wanted)
    for label, target in zip(labels, targets, strict=True):
        if len(target.ignored):
            # A tiny object is a small share of any anchor, yet its best anchors would have been positive.
            overlaps = box_iou(anchors, target.ignored)
            best = ((overlaps == overlaps.amax(0)) & (overlaps > 0)).any(1)
            excused = best | in_ignored_region(anchors, target.ignored)
            label.masked_fill_(excused & (label == _BACKGROUND), _LEFT_OUT)
    positive, negative = (torch.stack(masks).bool() for masks in rpn.fg_bg_sampler(labels))
    images, sampled = torch.where(positive | negative)
    logits, deltas = _head_at(rpn.head, table, shapes, images, sampled)
    objects = positive[images, sampled]
    images, sampled = images[objects], sampled[objects]
    wanted_deltas = rpn.box_coder.encode_single(torch.stack(matched)[images, sampled], anchors[sampled])
    objectness = functional.binary_cross_entropy_with_logits(logits, objects.float(), reduction="sum")
    count = max(len(logits), 1)
    return {
        "objectness": objectness / count,
        "proposal_box": _box_loss(deltas[objects], wanted_deltas) / count,
    }


def _head_at(
    head: RPNHead, table: Tensor, shapes: Shapes, images: Tensor, anchors: Tensor
) -> tuple[Tensor, Tensor]:
    """The head's logits [n] and deltas [n, 4] for the anchors of those indices in those images."""
    starts = anchors.new_tensor(level_starts(shapes))
    cells, aspects = anchors // len(ASPECTS), anchors % len(ASPECTS)
    levels = torch.bucketize(cells, starts, right=True) - 1
    height, width = anchors.new_tensor(shapes)[levels, :, None, None].unbind(1)
    within, steps = (cells - starts[levels])[:, None, None], anchors.new_tensor([-1, 0, 1])
    ys, xs = within // width + steps[:, None], within % width + steps
    inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
    rows = (images * starts[-1] + starts[levels])[:, None, None] + (ys * width + xs) * inside
    patches = functional.embedding(rows, table) * inside[..., None]  # [n, 3, 3, C]
    mix, each = head.conv[0][0], torch.arange(len(anchors), device=anchors.device)
    with torch.autocast(table.device.type, enabled=False):
        hidden = functional.linear(
            patches.flatten(1), mix.weight.permute(0, 2, 3, 1).flatten(1), mix.bias
        ).relu()
        logits, deltas = (
            functional.linear(hidden, layer.weight.flatten(1), layer.bias)
            for layer in (head.cls_logits, head.bbox_pred)
        )
    return logits[each, aspects], deltas.unflatten(1, (-1, 4))[each, aspects]


@dataclass(frozen=True)
class Regions:
    """The RoIs that the second stage trains on, one tensor per image."""

    boxes: list[Tensor]
    labels: list[Tensor]  # 0 is background, and classes start at 1.
    objects: list[Tensor]  # Which of the target's boxes each one matches, where it is not background.


def sample_regions(heads: RoIHeads, proposals: list[Tensor], targets: Sequence[Target]) -> Regions:
    truths = [target.boxes for target in targets]
    boxes = heads.add_gt_proposals(proposals, truths)
    objects, labels = heads.assign_targets_to_proposals(
        boxes, truths, [target.labels + 1 for target in targets]
    )
    for some, label, target in zip(boxes, labels, targets, strict=True):
        label.masked_fill_(in_ignored_region(some, target.ignored) & (label == _BACKGROUND), _LEFT_OUT)
    chosen = heads.subsample(labels)
    return Regions(
        *(
            [values[rows] for values, rows in zip(part, chosen, strict=True)]
            for part in (boxes, labels, objects)
        )
    )


def region_losses(
    heads: RoIHeads, logits: Tensor, deltas: Tensor, regions: Regions, targets: Sequence[Target]
) -> dict[str, Tensor]:
    labels = torch.cat(regions.labels)
    found = torch.where(labels > _BACKGROUND)[0]
    truths = [
        target.boxes[objects[label > _BACKGROUND]]
        for target, objects, label in zip(targets, regions.objects, regions.labels, strict=True)
    ]
    wanted = heads.box_coder.encode_single(torch.cat(truths), torch.cat(regions.boxes)[found])
    count = max(len(labels), 1)  # A wholly ignored image leaves nothing to sample.
    return {
        "class": functional.cross_entropy(logits.float(), labels, reduction="sum") / count,
        "box": _box_loss(deltas.unflatten(1, (-1, 4))[found, labels[found]].float(), wanted) / count,
    }


def mask_loss(
    heads: RoIHeads, table: Tensor, shapes: Shapes, regions: Regions, targets: Sequence[Target]
) -> Tensor:
    boxes, objects, masks = [], [], []
    for target, some, label, matched in zip(
        targets, regions.boxes, regions.labels, regions.objects, strict=True
    ):
        if target.masks is None:
            raise UserError(
                "Mask R-CNN needs data with masks. For boxes alone, set model.family=faster-rcnn."
            )
        rows = torch.where(label > _BACKGROUND)[0]
        # An object that was labelled with a box alone has a blank mask, which teaches nothing.
        rows = rows[target.masks.flatten(1).any(1).bool()[matched[rows]]]
        boxes.append(some[rows])
        objects.append(matched[rows])
        masks.append(target.masks)
    pooled = pool_for_training(table, shapes, boxes, heads.mask_roi_pool.output_size[0])
    logits = heads.mask_predictor(heads.mask_head(pooled)).float()
    return maskrcnn_loss(logits, boxes, masks, [target.labels + 1 for target in targets], objects)


def _box_loss(deltas: Tensor, wanted: Tensor) -> Tensor:
    return functional.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="sum")
