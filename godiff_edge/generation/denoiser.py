"""The instance-conditioned UNet: diffusers' gated attention, with InstanceDiffusion's tokens and ScaleU."""

from functools import partial
from typing import Any

import torch
from diffusers import UNet2DConditionModel
from diffusers.utils.torch_utils import fourier_filter
from torch import Tensor, nn

_FREQUENCIES = 16


class InstanceTokens(nn.Module):
    """InstanceDiffusion's UniFusion, for objects that are given by boxes.

    An object has a token for each kind of location: box, centre point, scribble and polygon. With no
    scribble or polygon, those two depend on the phrase alone, and the tokens of the masks on nothing.
    """

    def __init__(self, phrase_width: int, hidden: int, width: int, mask_tokens: int) -> None:
        super().__init__()
        self.sizes = [phrase_width, hidden, width, mask_tokens]
        box, point = 8 * _FREQUENCIES, 4 * _FREQUENCIES
        self.kinds = nn.ModuleList(
            nn.Sequential(
                nn.Linear(phrase_width + location, hidden),
                nn.SiLU(),
                nn.Linear(hidden, hidden),
                nn.SiLU(),
                nn.Linear(hidden, width),
            )
            for location in (box, point, 0, 0)
        )
        self.no_phrase = nn.Parameter(torch.zeros(phrase_width))
        self.no_box = nn.Parameter(torch.zeros(box))
        self.no_point = nn.Parameter(torch.zeros(point))
        self.no_masks = nn.Parameter(torch.zeros(mask_tokens, width))

    def forward(self, boxes: Tensor, present: Tensor, phrases: Tensor) -> Tensor:
        """[B, N, 4] in 0..1, [B, N] and [B, N, C] give [B, 4 N + mask tokens, width]."""
        present = present.bool()[..., None]
        phrases = phrases.where(present, self.no_phrase)
        box = _fourier(boxes).where(present, self.no_box)
        point = _fourier((boxes[..., :2] + boxes[..., 2:]) / 2).where(present, self.no_point)
        inputs = [torch.cat([phrases, box], -1), torch.cat([phrases, point], -1), phrases, phrases]
        tokens = [kind(values) for kind, values in zip(self.kinds, inputs, strict=True)]
        return torch.cat([*tokens, self.no_masks.expand(len(boxes), -1, -1)], 1)


def _fourier(points: Tensor) -> Tensor:
    frequencies = 100 ** (torch.arange(_FREQUENCIES, device=points.device) / _FREQUENCIES)
    angles = frequencies[:, None] * points[..., None, :]
    return torch.stack([angles.sin(), angles.cos()], -2).flatten(-3)


class ScaleU(nn.Module):
    """At each skip connection, learnt gains for the main channels and for the skip's lowest frequencies."""

    def __init__(self, unet: UNet2DConditionModel) -> None:
        super().__init__()
        self.enabled = True
        self.main, self.skip = nn.ParameterList(), nn.ParameterList()
        channels = unet.config.block_out_channels[-1]
        for index, resnet in enumerate(resnet for block in unet.up_blocks for resnet in block.resnets):
            self.main.append(nn.Parameter(torch.zeros(channels)))
            self.skip.append(nn.Parameter(torch.zeros(1)))
            resnet.register_forward_pre_hook(partial(self._rescale, index))
            channels = resnet.out_channels

    def _rescale(self, index: int, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if not self.enabled:
            return None
        joined, gains = inputs[0], 1 + self.main[index].tanh()
        main, skip = joined[:, : len(gains)], joined[:, len(gains) :]
        skip = fourier_filter(skip, threshold=1, scale=1 + self.skip[index].tanh())
        return torch.cat([main * gains[:, None, None].to(main.dtype), skip], 1), *inputs[1:]


class _GivenTokens(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens


class Denoiser(nn.Module):
    def __init__(self, unet: UNet2DConditionModel, tokens: InstanceTokens | None = None) -> None:
        """Takes over a gated `unet`. Without `tokens`, its own GLIGEN projection makes them."""
        super().__init__()
        self.unet = unet
        # Outside the UNet, tokens are made once per image and not once per step, and stay in FP32.
        self.tokens = unet.position_net if tokens is None else tokens
        unet.position_net = _GivenTokens()
        self.scaleu = ScaleU(unet)

    def forward(self, latents: Tensor, timesteps: Tensor, context: Tensor, *objects: Tensor) -> Tensor:
        return self.predict(latents, timesteps, context, self.tokens(*objects) if objects else None)

    def predict(self, latents: Tensor, timesteps: Tensor, context: Tensor, tokens: Tensor | None) -> Tensor:
        """Without `tokens`, the gated attention is left out."""
        dtype = self.unet.conv_in.weight.dtype
        grounding = None if tokens is None else {"gligen": {"tokens": tokens.to(dtype)}}
        output = self.unet(latents.to(dtype), timesteps, context.to(dtype), cross_attention_kwargs=grounding)
        return output.sample.float()

    @property
    def heeds_boxes(self) -> bool:
        """Gates start at zero, so those added to plain Stable Diffusion do nothing until they are trained."""
        return any(gate.item() != 0 for name, gate in self.named_parameters() if name.endswith("alpha_attn"))
