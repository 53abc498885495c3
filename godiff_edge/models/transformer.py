"""DETR, RT-DETRv2 and D-FINE from `transformers`, through one adapter."""

import json
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DetrImageProcessor, RTDetrImageProcessor

from godiff_edge.errors import UserError
from godiff_edge.models.detector import Detector, Target
from godiff_edge.models.selection import padded
from godiff_edge.models.specs import TransformerSpec
from godiff_edge.models.transformer_fixed import FixedShapeTransformer
from godiff_edge.models.transformer_inputs import Inputs
from godiff_edge.models.transformer_losses import SetLoss, as_labels
from godiff_edge.models.transformer_weights import create_model

# What positions and losses are computed from. BF16 has steps of 4 pixels across half of a 1024-pixel image.
_FP32_OUTPUTS = re.compile(
    r"(bbox_predictor|bbox_head|score_head|classifier|(bbox_embed|class_embed|decoder_input_proj)\.\d+)$"
)


class TransformerDetector(Detector):
    def __init__(
        self, spec: TransformerSpec, classes: Sequence[str], architecture: dict[str, Any] | None
    ) -> None:
        super().__init__()
        self.spec = spec
        self.processor = DetrImageProcessor() if spec.family == "detr" else RTDetrImageProcessor()
        self.inputs = Inputs(self.processor)
        self.model = create_model(spec, classes, architecture)
        self.model.loss_function = SetLoss(self.model.loss_function)
        self._check_size(*spec.input_size)
        for name, module in self.model.named_modules(remove_duplicate=False):
            if _FP32_OUTPUTS.search(name):
                module.register_forward_hook(_as_fp32)

    def _check_size(self, width: int, height: int) -> None:
        if self.spec.family == "detr":
            return
        config = self.model.config
        cells = sum((width // stride) * (height // stride) for stride in config.feat_strides)
        if cells < config.num_queries:
            raise UserError(
                f"{self.spec.family} picks its {config.num_queries} queries among the cells of its feature "
                f"maps, and a {width}x{height} image has only {cells}. Use larger images and crops."
            )

    def forward(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        self._check_size(images.shape[2], images.shape[1])
        arguments, sizes = self.inputs(images)
        losses = dict(self.model(**arguments, labels=as_labels(targets, sizes)).loss_dict)
        # Some weights sit out a step, such as the denoising queries' when there is no object. Training on
        # several devices waits for a gradient for each.
        idle = [
            weight.flatten()[0] for weight in self.parameters() if weight.requires_grad and weight.ndim < 3
        ]
        losses["class"] = losses["class"] + 0 * torch.stack(idle).sum()
        return losses

    def detect(self, images: Tensor) -> dict[str, Tensor]:
        arguments, sizes = self.inputs(images)
        outputs = self.model(**arguments)
        found = self.processor.post_process_object_detection(outputs, self.spec.min_score, sizes.flip(1))
        return padded(found, self.spec.max_detections)

    def fixed_shape(self, native_operators: bool) -> nn.Module:
        return FixedShapeTransformer(self.inputs, self.model, self.spec).eval()

    def backbone_module(self) -> nn.Module:
        return self.model.model.backbone

    def style_layers(self) -> list[nn.Module]:
        body = self.model.model.backbone.model
        if hasattr(body, "feature_info"):  # A timm model.
            return [body.get_submodule(name) for name in body.feature_info.module_name()]
        return list(body.encoder.stages)

    def architecture(self) -> dict[str, Any]:
        values = json.loads(self.model.config.to_json_string(use_diff=False))
        return {key: value for key, value in values.items() if key != "_name_or_path"}


def _as_fp32(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.float()
