"""InstanceDiffusion's released checkpoint, whose keys are those of the original latent diffusion code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from diffusers import UNet2DConditionModel
from diffusers.loaders.single_file_utils import LDM_UNET_KEY, convert_ldm_unet_checkpoint
from torch import Tensor
from torch.nn.functional import linear, silu

from godiff_edge.generation.denoiser import Denoiser, InstanceTokens

CHECKPOINT_NAME = "instancediffusion_sd15.pth"


class _Inert:
    """Takes the place of the OmegaConf objects that were pickled beside the weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_denoiser(path: Path, unet_config: Mapping[str, Any]) -> Denoiser:
    """`unet_config` is that of the Stable Diffusion model on which the checkpoint was trained."""
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in foreign]):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    state = checkpoint["ema" if "ema" in checkpoint else "model"]  # Its own code prefers the average too.

    tokens = _tokens(
        {
            name.removeprefix("position_net."): tensor.float()
            for name, tensor in state.items()
            if name.startswith("position_net.")
        }
    )
    denoiser = Denoiser(UNet2DConditionModel.from_config(unet_config, attention_type="gated"), tokens)
    prefixed = {LDM_UNET_KEY + name: tensor for name, tensor in state.items()}
    denoiser.unet.load_state_dict(convert_ldm_unet_checkpoint(prefixed, unet_config))
    denoiser.scaleu.load_state_dict(
        {
            f"{ours}.{index}": state[f"scaleu_{theirs}_{index}"]
            for ours, theirs in (("main", "b"), ("skip", "s"))
            for index in range(len(denoiser.scaleu.main))
        }
    )
    return denoiser


def _tokens(theirs: Mapping[str, Tensor]) -> InstanceTokens:
    """Scribbles, polygons and masks are always absent here, so their null features fold into constants."""
    phrase_width = len(theirs["null_positive_feature"])
    ours = {
        name.replace("linears_list", "kinds"): tensor
        for name, tensor in theirs.items()
        if name.startswith("linears_list.") and not name.startswith("linears_list.4.")
    }
    for kind, absent in ((2, "null_scribble_feature"), (3, "null_polygon_feature")):
        weight, bias = ours[f"kinds.{kind}.0.weight"], ours[f"kinds.{kind}.0.bias"]
        ours[f"kinds.{kind}.0.weight"] = weight[:, :phrase_width]
        ours[f"kinds.{kind}.0.bias"] = linear(theirs[absent], weight[:, phrase_width:], bias)

    masks = theirs["null_seg_feature"] + theirs["pos_embedding"][0]
    for layer in (0, 2, 4):
        inputs = silu(masks) if layer else masks
        masks = linear(
            inputs, theirs[f"linears_list.4.{layer}.weight"], theirs[f"linears_list.4.{layer}.bias"]
        )
    ours |= {
        "no_phrase": theirs["null_positive_feature"],
        "no_box": theirs["null_position_feature"],
        "no_point": theirs["null_point_feature"],
        "no_masks": masks,
    }
    tokens = InstanceTokens(phrase_width, len(ours["kinds.0.0.bias"]), masks.shape[1], len(masks))
    tokens.load_state_dict(ours)
    return tokens
