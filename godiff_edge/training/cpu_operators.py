"""Quicker forms of the two operators at which torch is slow when it trains in BF16 on a CPU."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEAST_CHANNELS = 512
_MOST_POSITIONS = 4096  # In the whole batch. Beyond, copying the patches costs more than it saves.


def speed_up_operators(model: nn.Module) -> None:
    for module in model.modules():
        if (
            type(module) is nn.Conv2d
            and module.out_channels >= _LEAST_CHANNELS
            and (module.kernel_size, module.padding, module.dilation) == ((3, 3), (1, 1), (1, 1))
            and (module.groups, module.bias, module.padding_mode) == (1, None, "zeros")
        ):
            module.forward = partial(_convolve, module)  # type: ignore[method-assign]
        elif type(module) is nn.BatchNorm2d and module.affine and not module.training:
            module.forward = partial(_frozen_norm, module)  # type: ignore[method-assign]


def _frozen_norm(module: Any, features: Tensor) -> Tensor:
    """With stored statistics torch's own kernel takes ten times as long as this."""
    if features.dtype != torch.bfloat16 or module.training:
        return nn.BatchNorm2d.forward(module, features)
    scale = module.weight * (module.running_var + module.eps).rsqrt()
    shift = module.bias - module.running_mean * scale
    return (features * scale.bfloat16()[:, None, None]).add_(shift.bfloat16()[:, None, None])


def _convolve(module: nn.Conv2d, features: Tensor) -> Tensor:
    """On small maps oneDNN's weight gradient takes five times as long as one matrix product."""
    positions = features[:, 0].numel() // (module.stride[0] * module.stride[1])
    if features.dtype != torch.bfloat16 or positions > _MOST_POSITIONS:
        return nn.Conv2d.forward(module, features)
    return _Convolution.apply(features, module.weight.bfloat16(), module.stride)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.stride = stride
        return F.conv2d(features, weight, stride=stride, padding=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        features, weight = ctx.saved_tensors
        by_features = None
        if ctx.needs_input_grad[0]:
            by_features = torch.ops.aten.convolution_backward(
                gradient,
                features,
                weight,
                None,
                ctx.stride,
                (1, 1),
                (1, 1),
                False,
                (0, 0),
                1,
                (True, False, False),
            )[0]
        padded = F.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        patches = padded.unfold(1, 3, ctx.stride[0]).unfold(2, 3, ctx.stride[1])  # [B, h, w, C, 3, 3]
        rows = patches.permute(0, 1, 2, 4, 5, 3).reshape(-1, weight[0].numel())
        by_weight = gradient.permute(0, 2, 3, 1).flatten(0, 2).T @ rows
        return by_features, by_weight.view(len(weight), 3, 3, -1).permute(0, 3, 1, 2), None
