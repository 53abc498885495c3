"""A timm model as a feature extractor for `uint8` frames."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn

from godiff_edge.errors import UserError, suggestion


class Backbone(nn.Module):
    """Takes `uint8` [B, H, W, 3] and returns one [B, C, h, w] map per stride."""

    mean: Tensor
    std: Tensor

    def __init__(self, body: Any, levels: list[int]) -> None:
        super().__init__()
        self.body, self.levels = body, levels
        features, config = body.feature_info, body.pretrained_cfg
        self.channels: list[int] = [features.channels()[level] for level in levels]
        self.stage_names: list[str] = [features.module_name()[level] for level in levels]
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        # TensorRT takes uint8 only as an input, so the cast comes first. The view is already channels last.
        maps = self.body((images.float().permute(0, 3, 1, 2) - self.mean) / self.std)
        return [maps[level] for level in self.levels]

    def stages(self) -> list[nn.Module]:
        modules = dict(self.body.named_modules())
        # For some models timm flattens the top-level Sequential, so that "stages.0" becomes "stages_0".
        return [modules[name if name in modules else name.replace(".", "_", 1)] for name in self.stage_names]


def create_backbone(name: str, strides: Sequence[int], pretrained: bool) -> Backbone:
    if not timm.is_model(name):
        near = suggestion(name, timm.list_models())
        raise UserError(
            f"'{name}' is not a timm model. {near if len(near) < 200 else 'See timm.list_models().'}"
        )
    try:
        body = timm.create_model(name, pretrained=pretrained, features_only=True)
    except Exception as error:  # timm, the hub client and its HTTP library each raise their own kinds.
        raise UserError(
            f"The backbone '{name}' could not be loaded: {str(error).strip().splitlines()[0]}\n"
            "Pretrained weights come from huggingface.co, or from the cache that HF_HOME points at. "
            "To do without them, pass --set model.pretrained=false."
        ) from None
    available = body.feature_info.reduction()
    if not set(strides) <= set(available) or getattr(body, "output_fmt", "NCHW") != "NCHW":
        raise UserError(
            f"The backbone '{name}' does not give channels-first maps at strides {list(strides)} "
            f"(its strides are {available}). Choose a convolutional one."
        )
    return Backbone(body, [available.index(stride) for stride in strides])
