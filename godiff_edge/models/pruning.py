"""Slimming a trained ResNet without touching its residual stream."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from godiff_edge.errors import UserError


@torch.no_grad()
def prune_blocks(stages: Sequence[Any], widths: Sequence[int]) -> None:
    """Keep, between the two convolutions of each block, the `widths[stage]` channels that matter most.

    A block's inputs and outputs keep their meaning, so what the network has learnt mostly survives.
    """
    for stage, width in zip(stages, widths, strict=True):
        if not isinstance(stage, nn.Sequential) or not all(isinstance(block, BasicBlock) for block in stage):
            raise UserError(
                "model.block_widths needs a ResNet of basic blocks, such as resnet18 or resnet34."
            )
        for block in stage:
            _prune(block, width)


def _prune(block: Any, width: int) -> None:
    keep = _importance(block).argsort(descending=True, stable=True)[:width].sort().values
    block.conv1.weight = nn.Parameter(block.conv1.weight[keep])
    block.conv2.weight = nn.Parameter(block.conv2.weight[:, keep])
    block.conv1.out_channels = block.conv2.in_channels = len(keep)
    state = {name: value[keep] if value.ndim else value for name, value in block.bn1.state_dict().items()}
    block.bn1 = nn.BatchNorm2d(len(keep))
    block.bn1.load_state_dict(state)


def _importance(block: Any) -> Tensor:
    """The variance that each inner channel adds to the block's output, were it normal before its ReLU."""
    mean, spread = block.bn1.bias, block.bn1.weight.abs().clamp(min=1e-6)
    ratio = mean / spread
    above, density = torch.special.ndtr(ratio), (-(ratio**2) / 2).exp() / math.sqrt(2 * math.pi)
    first = mean * above + spread * density
    second = (mean**2 + spread**2) * above + mean * spread * density
    gain = block.bn2.weight**2 / (block.bn2.running_var + block.bn2.eps)
    return (second - first**2) * (gain @ block.conv2.weight.square().sum((2, 3)))
