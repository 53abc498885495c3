"""The transformer detectors for export: the library's forward pass, on a copy with some parts exchanged."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from godiff_edge.models.detector import FullPrecision
from godiff_edge.models.selection import best_pairs
from godiff_edge.models.specs import TransformerSpec
from godiff_edge.models.suppression import Suppressed, first_kept, take_rows


class InFullPrecision(FullPrecision):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.inner(*arguments, **options)


class SpelledOutLayerNorm(FullPrecision):
    """TensorRT 8.5 has no LayerNormalization, and the squares overflow FP16."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps

    def forward(self, values: Tensor) -> Tensor:
        centred = values - values.mean(-1, keepdim=True)
        return centred / (centred.pow(2).mean(-1, keepdim=True) + self.eps).sqrt() * self.weight + self.bias


class Selection(FullPrecision):
    """What the library's image processors do with the outputs. These detectors need no suppression."""

    def __init__(self, spec: TransformerSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, logits: Tensor, boxes: Tensor, sizes: Tensor) -> Suppressed:
        centres, halves = boxes[..., :2], boxes[..., 2:] * 0.5
        boxes = torch.cat([centres - halves, centres + halves], -1) * torch.cat([sizes, sizes], 1)[:, None]
        count = min(self.spec.max_detections, int(logits.shape[1]))
        if self.spec.family == "detr":  # One class a query; the last is "no object".
            scores, labels = logits.softmax(-1)[..., :-1].max(-1)
            scores, queries = scores.topk(count)
            boxes, labels = take_rows(boxes, queries), take_rows(labels, queries)
        else:
            per_class = boxes[:, :, None].expand(-1, -1, int(logits.shape[2]), -1)
            boxes, scores, labels = best_pairs(per_class, logits.sigmoid(), count)
        return first_kept(boxes, scores, labels, scores >= self.spec.min_score, self.spec.max_detections)


class FixedShapeTransformer(nn.Module):
    def __init__(self, inputs: nn.Module, model: Any, spec: TransformerSpec) -> None:
        super().__init__()
        self.inputs, self.model, self.select = inputs, deepcopy(model), Selection(spec)
        for parent in list(self.model.modules()):
            for name, child in list(parent.named_children()):
                if isinstance(child, nn.LayerNorm):
                    setattr(parent, name, SpelledOutLayerNorm(child))
                elif type(child).__name__.endswith("FrozenBatchNorm2d"):
                    setattr(parent, name, _foldable(child))
        self.model.set_attn_implementation({"": "eager"})
        if spec.family == "detr":
            sensitive = ["model.position_embedding", "class_labels_classifier", "bbox_predictor"]
        else:  # Their decoders refine boxes and sample at them in every layer.
            sensitive = ["model.enc_score_head", "model.enc_bbox_head", "model.decoder"]
        for name in sensitive:
            self.model.set_submodule(name, InFullPrecision(self.model.get_submodule(name)))

    def forward(self, images: Tensor) -> Suppressed:
        arguments, sizes = self.inputs(images)
        outputs = self.model(**arguments)
        return self.select(outputs.logits, outputs.pred_boxes, sizes)


def _foldable(frozen: Any) -> nn.BatchNorm2d:
    """The exporter folds a real batch norm into its convolution, but not the library's product and sum."""
    norm = nn.BatchNorm2d(len(frozen.weight), device=frozen.weight.device)
    norm.load_state_dict(frozen.state_dict(), strict=False)
    return norm
