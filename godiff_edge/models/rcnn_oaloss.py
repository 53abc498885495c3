"""OA-Loss, from OA-DG (Lee et al., AAAI 2024): an image and its OA-Mix view should look alike to an R-CNN."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou

from godiff_edge.models.detector import Target
from godiff_edge.models.ignoring import in_ignored_region
from godiff_edge.models.specs import OALossSpec

Views = Sequence[Tensor]  # One from the clean images, and one from the mixed.

_PROJECTION_CHANNELS = 256
_RANDOM_BOXES = 10
_BACKGROUND_IOU = 0.7
_TOO_FEW_OBJECTS = 10


class OALoss(nn.Module):
    def __init__(self, spec: OALossSpec, channels: int) -> None:
        super().__init__()
        self.spec, width = spec, _PROJECTION_CHANNELS
        self.project = nn.Sequential(nn.Linear(channels, width), nn.ReLU(), nn.Linear(width, width))

    def forward(
        self, objectness: Views, sampled_anchors: int, logits: Views, features: Views, labels: Tensor
    ) -> dict[str, Tensor]:
        """`features` has a row for each of `labels`; `logits` for those that the detection loss sampled."""
        spec = self.spec
        # As two logits, an anchor's objectness is a distribution like any other.
        clean, mixed = (functional.pad(view.reshape(-1, 1), (0, 1)) for view in objectness)
        projected = self.project(torch.cat(list(features))).float()
        with torch.autocast(labels.device.type, enabled=False):
            return {
                "oa_objectness": spec.objectness_weight * jensen_shannon(clean, mixed) / sampled_anchors,
                "oa_class": spec.class_weight * jensen_shannon(*logits) / max(len(logits[0]), 1),
                "oa_contrast": spec.contrast_weight * contrast_loss(projected, labels, spec.temperature),
            }


def jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    """The divergence between two sets of logits [n, classes], summed over the rows."""
    logs = torch.stack([first, second]).float().log_softmax(-1)
    return (logs.exp() * (logs - logs.logsumexp(0) + math.log(2))).sum() / 2


def contrast_loss(projected: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """`projected` [2 * n, C] holds the same n RoIs in one view and then in the other.

    An object is drawn to every RoI of its class. Backgrounds have nothing in common, so each is drawn only
    to itself in the other view.
    """
    if (labels > 0).sum() <= _TOO_FEW_OBJECTS:
        return 0 * projected.sum()
    groups = torch.where(labels > 0, labels, -torch.arange(len(labels), device=labels.device)).repeat(2)
    itself = torch.eye(len(groups), dtype=torch.bool, device=labels.device)
    positives = (groups[:, None] == groups) & ~itself
    units = functional.normalize(projected)
    similarities = units @ (units.T / temperature)
    wanted = (similarities * positives).sum(1) / positives.sum(1)
    return (similarities.masked_fill(itself, -math.inf).logsumexp(1) - wanted).mean()


def background_boxes(targets: Sequence[Target], size: tuple[int, int]) -> list[Tensor]:
    """Per image: OA-Mix's rectangles and some random boxes, less those that show an object."""
    chosen = []
    for target in targets:
        assert target.mixed_regions is not None
        limits, draws = (
            target.boxes.new_tensor(size),
            torch.rand(_RANDOM_BOXES, 4, device=target.boxes.device),
        )
        areas, aspects = (0.01 + 0.29 * draws[:, 0]) * limits.prod(), 3 ** (2 * draws[:, 1] - 1)
        sides = torch.minimum(torch.stack([areas * aspects, areas / aspects], 1).sqrt(), limits)
        corners = draws[:, 2:] * (limits - sides)
        boxes = torch.cat([target.mixed_regions, torch.cat([corners, corners + sides], 1)])
        shows_object = (box_iou(boxes, target.boxes) >= _BACKGROUND_IOU).any(1)
        chosen.append(boxes[~shows_object & ~in_ignored_region(boxes, target.ignored)])
    return chosen
