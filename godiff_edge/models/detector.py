"""What training and export need from a detector, whatever its family."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Target:
    """The labels of one training image, in its pixels. Every box has an area."""

    boxes: Tensor  # float32 [n, 4]
    labels: Tensor  # int64 [n]
    ignored: Tensor  # float32 [m, 4]: no loss may treat these regions as background.
    masks: Tensor | None = None  # uint8 [n, H, W], for a detector that predicts masks.
    mixed: Tensor | None = None  # uint8 [H, W, 3], for OA-Loss: the image after OA-Mix.
    mixed_regions: Tensor | None = None  # float32 [k, 4]: the rectangles that OA-Mix drew in it.

    def to(self, device: torch.device) -> "Target":
        """From the host to `device`, without waiting for the work that is queued there."""
        tensors = {name: value for name, value in vars(self).items() if value is not None}
        return Target(**{name: value.to(device, non_blocking=True) for name, value in tensors.items()})


class Detector(nn.Module, ABC):
    """Images are always `uint8` [B, H, W, 3], with H and W multiples of 32; a detector normalises them."""

    predicts_masks = False

    @abstractmethod
    def forward(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        """The named, weighted training losses. May run under autocast."""

    @abstractmethod
    def detect(self, images: Tensor) -> dict[str, Tensor]:
        """Inference in torch, by the library's own code, padded to `runtime.predictor.Outputs`."""

    @abstractmethod
    def fixed_shape(self, native_operators: bool) -> nn.Module:
        """A module for export, on the same weights: images in, (boxes, scores, labels, count[, masks]) out.

        With `native_operators` it may use ONNX's NonMaxSuppression and RoiAlign, which suit a CPU.
        Without, no operator's output size depends on the data.
        """

    @abstractmethod
    def backbone_module(self) -> nn.Module:
        """The pretrained feature extractor, which has a learning rate of its own."""

    @abstractmethod
    def style_layers(self) -> list[nn.Module]:
        """The backbone's stages, shallow first. Each returns one [B, C, h, w] tensor, on which CSN acts."""

    def architecture(self) -> dict[str, Any]:
        """Whatever the spec leaves to a download, as JSON, so that a run is rebuilt without one."""
        return {}


class FullPrecision(nn.Module):
    """Marks decoding, suppression and sampling grids: export leaves whatever runs inside one in FP32."""
