"""The library's own set losses, in FP32, with ignored regions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert
from transformers.loss.loss_for_object_detection import HungarianMatcher
from transformers.loss.loss_rt_detr import RTDetrHungarianMatcher

from godiff_edge.models.detector import Target
from godiff_edge.models.ignoring import in_ignored_region

Labels = list[dict[str, Tensor]]

_CERTAIN = 30.0  # A logit beyond which the loss is nil.
_NAMES = {"ce": "class", "vfl": "class", "bbox": "box", "giou": "giou", "fgl": "edges", "ddf": "edges"}


def as_labels(targets: Sequence[Target], sizes: Tensor) -> Labels:
    """The library's form: centres and sides, as shares of each image's width and height."""
    return [
        {
            "class_labels": target.labels,
            "boxes": box_convert(target.boxes / scale, "xyxy", "cxcywh"),
            "ignored": target.ignored / scale,
        }
        for target, scale in zip(targets, sizes.repeat(1, 2), strict=True)
    ]


class SetLoss:
    """Stands in for a model's `loss_function`, and returns its terms named and weighted.

    A query that matches no object and lies in an ignored region is handed on as certain background, so it
    has neither loss nor gradient. That only makes it a worse match, so the library matches as before.
    """

    def __init__(self, library_loss: Any) -> None:
        self.library_loss = library_loss

    def __call__(
        self,
        logits: Tensor,
        labels: Labels,
        device: torch.device,
        boxes: Tensor,
        config: Any,
        layer_logits: Tensor | None,
        layer_boxes: Tensor | None,
        **more: Any,
    ) -> tuple[Tensor, dict[str, Tensor], None]:
        with torch.autocast(device.type, enabled=False):
            if any(len(label["ignored"]) for label in labels):
                denoising = more.get("denoising_meta_values")
                logits = _excused(logits, boxes, labels, config, denoising)
                if layer_logits is not None and layer_boxes is not None:
                    axis = 0 if config.model_type == "detr" else 1
                    layers = zip(layer_logits.unbind(axis), layer_boxes.unbind(axis), strict=True)
                    layer_logits = torch.stack(
                        [_excused(*one, labels, config, denoising) for one in layers], axis
                    )
                if "enc_topk_logits" in more:
                    first = more["enc_topk_logits"], more["enc_topk_bboxes"]
                    more["enc_topk_logits"] = _excused(*first, labels, config, None)
            total, terms, _ = self.library_loss(
                logits, labels, device, boxes, config, layer_logits, layer_boxes, **more
            )
        return total, _summed_over_layers(terms, config), None


def _excused(logits: Tensor, boxes: Tensor, labels: Labels, config: Any, denoising: Any) -> Tensor:
    boxes = boxes.detach().clamp(0, 1)
    corners = box_convert(boxes, "cxcywh", "xyxy")
    excused = torch.stack([in_ignored_region(corners[i], label["ignored"]) for i, label in enumerate(labels)])
    background = logits.new_full(logits.shape[-1:], -_CERTAIN)
    if config.model_type == "detr":
        matcher = HungarianMatcher(config.class_cost, config.bbox_cost, config.giou_cost)
        background[-1] = _CERTAIN
    else:
        matcher = RTDetrHungarianMatcher(config)
    # Denoising queries come first, and are told which object is theirs.
    first = denoising["dn_num_split"][0] if denoising else 0
    matches = matcher({"logits": logits[:, first:], "pred_boxes": boxes[:, first:]}, labels)
    for image, (queries, _) in enumerate(matches):
        excused[image, first + queries] = False
        if denoising:
            excused[image, denoising["dn_positive_idx"][image]] = False
    return torch.where(excused[..., None], background, logits)


def _summed_over_layers(terms: dict[str, Tensor], config: Any) -> dict[str, Tensor]:
    """From "loss_giou_aux_3" and the like to "giou". Only DETR's terms come unweighted."""
    weights = {}
    if config.model_type == "detr":
        weights = {"bbox": config.bbox_loss_coefficient, "giou": config.giou_loss_coefficient}
    sums: dict[str, Tensor] = {}
    for name, value in terms.items():
        if name.startswith("loss_"):
            kind = name.split("_")[1]
            sums[_NAMES[kind]] = sums.get(_NAMES[kind], 0) + weights.get(kind, 1) * value
    return sums
