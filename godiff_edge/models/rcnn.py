"""Faster R-CNN and Mask R-CNN: torchvision's feature pyramid and heads on a timm backbone."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from godiff_edge.models.backbone import create_backbone
from godiff_edge.models.detector import Detector, Target
from godiff_edge.models.rcnn_fixed import FixedShapeRCNN
from godiff_edge.models.rcnn_losses import Regions, mask_loss, proposal_losses, region_losses, sample_regions
from godiff_edge.models.rcnn_oaloss import OALoss, background_boxes
from godiff_edge.models.rcnn_pooling import (
    POOLED_LEVELS,
    SAMPLES,
    STRIDES,
    Shapes,
    as_table,
    pool_for_training,
    shapes_of,
)
from godiff_edge.models.rcnn_proposals import ASPECTS, PROPOSAL_IOU, Anchors, Proposals
from godiff_edge.models.selection import padded
from godiff_edge.models.specs import RCNNSpec

_BOX_SIDE, _MASK_SIDE = 7, 14  # Bins along a pooled box.
_LEVEL_NAMES = [str(level) for level in range(len(STRIDES))]


class RCNN(Detector):
    def __init__(self, spec: RCNNSpec, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.spec = spec
        self.predicts_masks = spec.family == "mask-rcnn"
        self.backbone = create_backbone(spec.backbone, STRIDES[:POOLED_LEVELS], pretrained)
        self.neck = FeaturePyramidNetwork(self.backbone.channels, spec.neck_channels, LastLevelMaxPool())
        self.rpn = _proposal_network(spec)
        self.heads = _region_heads(spec, classes, self.predicts_masks)
        self.oa_loss = OALoss(spec.oa_loss, spec.head_channels) if spec.oa_loss else None

    def pyramid(self, images: Tensor) -> list[Tensor]:
        return list(self.neck(OrderedDict(zip(_LEVEL_NAMES, self.backbone(images), strict=False))).values())

    def forward(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        maps, size = self.pyramid(images), (images.shape[2], images.shape[1])
        shapes, table = shapes_of(maps), as_table(maps).float()
        anchors = self.rpn.anchor_generator.per_level(shapes, images.device)
        # Only OA-Loss has a gradient at every anchor.
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.oa_loss is not None):
            objectness, deltas = self.rpn.head(maps)
        with torch.no_grad():
            propose = Proposals(self.rpn.pre_nms_top_n(), self.rpn.post_nms_top_n(), native=True)
            proposals, counts = propose(objectness, deltas, anchors, size)
        losses = proposal_losses(self.rpn, table, shapes, torch.cat(anchors), targets)
        real = [boxes[:count] for boxes, count in zip(proposals, counts.tolist(), strict=True)]
        regions = sample_regions(self.heads, real, targets)
        features = self._describe(table, shapes, regions.boxes)
        logits, moves = self.heads.box_predictor(features)
        losses |= region_losses(self.heads, logits, moves, regions, targets)
        if self.predicts_masks:
            losses["mask"] = mask_loss(self.heads, table, shapes, regions, targets)
        if self.oa_loss is not None:
            losses |= self._compare_views(table, objectness, features, regions, targets)
        return losses

    def _describe(self, table: Tensor, shapes: Shapes, boxes: list[Tensor]) -> Tensor:
        return self.heads.box_head(pool_for_training(table, shapes, boxes, _BOX_SIDE))

    def _compare_views(
        self,
        table: Tensor,
        objectness: list[Tensor],
        features: Tensor,
        regions: Regions,
        targets: list[Target],
    ) -> dict[str, Tensor]:
        """OA-Loss, given what the clean images led to. The mixed ones reuse their RoIs."""
        assert self.oa_loss is not None
        images = torch.stack([target.mixed for target in targets if target.mixed is not None])
        maps = self.pyramid(images)
        shapes, mixed_table = shapes_of(maps), as_table(maps).float()
        extras = background_boxes(targets, (images.shape[2], images.shape[1]))
        views = [
            torch.cat([sampled, self._describe(rows, shapes, extras)])
            for rows, sampled in (
                (table, features),
                (mixed_table, self._describe(mixed_table, shapes, regions.boxes)),
            )
        ]
        labels = torch.cat(regions.labels)
        return self.oa_loss(
            [torch.cat([level.flatten() for level in view]) for view in (objectness, self.rpn.head(maps)[0])],
            len(targets) * self.rpn.fg_bg_sampler.batch_size_per_image,
            [self.heads.box_predictor(view[: len(labels)])[0] for view in views],
            views,
            torch.cat([labels, labels.new_zeros(sum(map(len, extras)))]),
        )

    def detect(self, images: Tensor) -> dict[str, Tensor]:
        maps = OrderedDict(zip(_LEVEL_NAMES, self.pyramid(images), strict=True))
        sizes = [(images.shape[1], images.shape[2])] * len(images)
        proposals, _ = self.rpn(ImageList(images, sizes), maps)
        found, _ = self.heads(maps, proposals, sizes)
        for detections in found:
            detections["labels"] = detections["labels"] - 1
            if self.predicts_masks:
                detections["masks"] = detections["masks"][:, 0]
        return padded(found, self.spec.max_detections)

    def fixed_shape(self, native_operators: bool) -> nn.Module:
        return FixedShapeRCNN(self, native_operators).eval()

    def backbone_module(self) -> nn.Module:
        return self.backbone

    def style_layers(self) -> list[nn.Module]:
        return self.backbone.stages()


def _proposal_network(spec: RCNNSpec) -> RegionProposalNetwork:
    training = min(4 * spec.rois_per_image, 2000)
    return RegionProposalNetwork(
        Anchors(spec.smallest_anchor),
        RPNHead(spec.neck_channels, len(ASPECTS)),
        fg_iou_thresh=0.7,
        bg_iou_thresh=0.3,
        batch_size_per_image=256,
        positive_fraction=0.5,
        # Most of a street's objects are small, so the finest level alone must be able to fill the list.
        pre_nms_top_n={"training": training, "testing": 2 * spec.proposals},
        post_nms_top_n={"training": training, "testing": spec.proposals},
        nms_thresh=PROPOSAL_IOU,
    )


def _region_heads(spec: RCNNSpec, classes: int, masks: bool) -> RoIHeads:
    width, levels = spec.neck_channels, _LEVEL_NAMES[:POOLED_LEVELS]
    heads = RoIHeads(
        MultiScaleRoIAlign(levels, _BOX_SIDE, SAMPLES),
        TwoMLPHead(width * _BOX_SIDE**2, spec.head_channels),
        FastRCNNPredictor(spec.head_channels, classes + 1),
        fg_iou_thresh=0.5,
        bg_iou_thresh=0.5,
        batch_size_per_image=spec.rois_per_image,
        positive_fraction=0.25,
        bbox_reg_weights=None,
        score_thresh=spec.min_score,
        nms_thresh=spec.nms_iou,
        detections_per_img=spec.max_detections,
    )
    if masks:
        heads.mask_roi_pool = MultiScaleRoIAlign(levels, _MASK_SIDE, SAMPLES)
        heads.mask_head = MaskRCNNHeads(width, (width,) * 4, dilation=1)
        heads.mask_predictor = MaskRCNNPredictor(width, width, classes + 1)
    return heads
