"""Generators in a folder or on the hub: InstanceDiffusion, GLIGEN, Stable Diffusion, or a fine-tuned one."""

import json
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, CLIPTextModel

from godiff_edge.errors import UserError
from godiff_edge.files import (
    Description,
    check_hashes,
    hash_file,
    hash_value,
    read_description,
    write_description,
)
from godiff_edge.generation import instance_diffusion
from godiff_edge.generation.denoiser import Denoiser, InstanceTokens
from godiff_edge.generation.loading import loading
from godiff_edge.generation.model import DiffusionModel
from godiff_edge.generation.recipe import GenerateRecipe

GENERATOR_FILE = "generator.json"
DENOISER_FILE = "denoiser.safetensors"
PARTS = ("vae", "text_encoder", "tokenizer", "scheduler")  # Folders, as diffusers lays them out.


class GeneratorInfo(Description):
    format: str = "godiff-edge generator"
    version: int = 1
    unet: dict[str, Any]
    instance_tokens: list[int] | None  # Their sizes. None: GLIGEN's tokens.
    recipe: dict[str, Any]
    inputs: dict[str, str]
    files: dict[str, str]


def model_identity(name: str) -> str:
    """A hash of the weights on this disk, or of a hub model's name."""
    path = _checkpoint(name) or Path(name)
    if (path / GENERATOR_FILE).is_file():
        return hash_value(read_description(path / GENERATOR_FILE, GeneratorInfo).files)
    if path.is_dir():
        return hash_value(_hashes(path, "unet", *PARTS))
    return hash_file(path) if path.is_file() else hash_value(name)


def load_model(recipe: GenerateRecipe) -> DiffusionModel:
    """On the CPU, in FP32. Runs no stored code."""
    name, checkpoint = recipe.model, _checkpoint(recipe.model)
    # Gates that a model lacks are drawn at random, and must be the same in every process.
    with loading("the generator", name, "--set model=FOLDER"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        if checkpoint is None:
            tuned = (Path(name) / GENERATOR_FILE).is_file()
            denoiser = _tuned_denoiser(Path(name)) if tuned else _diffusers_denoiser(name)
            return DiffusionModel(denoiser, *_parts(name))
        if not checkpoint.is_file():
            repository, _, file = name.rpartition("/")
            checkpoint = Path(hf_hub_download(repository, file))
        with loading("the generator's base model", recipe.base_model, "--set base_model=FOLDER"):
            config = UNet2DConditionModel.load_config(recipe.base_model, subfolder="unet")
            parts = _parts(recipe.base_model)
        return DiffusionModel(instance_diffusion.load_denoiser(checkpoint, config), *parts)


def save_model(folder: Path, model: DiffusionModel, recipe: dict[str, Any], inputs: dict[str, str]) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.denoiser.state_dict().items()}
    save_file(weights, folder / DENOISER_FILE)
    for name in ("vae", "text_encoder", "tokenizer"):
        getattr(model, name).save_pretrained(folder / name)
    (folder / "scheduler").mkdir(exist_ok=True)
    (folder / "scheduler" / DDPMScheduler.config_name).write_text(
        json.dumps(model.scheduler_config, indent=2)
    )
    tokens = model.denoiser.tokens
    info = GeneratorInfo(
        unet={key: value for key, value in model.denoiser.unet.config.items() if not key.startswith("_")},
        instance_tokens=tokens.sizes if isinstance(tokens, InstanceTokens) else None,
        recipe=recipe,
        inputs=inputs,
        files={DENOISER_FILE: hash_file(folder / DENOISER_FILE), **_hashes(folder, *PARTS)},
    )
    write_description(folder / GENERATOR_FILE, info)


def _checkpoint(name: str) -> Path | None:
    """The InstanceDiffusion checkpoint that `name` stands for, if it stands for one."""
    inside = Path(name) / instance_diffusion.CHECKPOINT_NAME
    return Path(name) if name.endswith(".pth") else inside if inside.is_file() else None


def _hashes(folder: Path, *parts: str) -> dict[str, str]:
    files = sorted(file for part in parts for file in (folder / part).glob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): hash_file(file) for file in files}


def _parts(name: str) -> tuple[AutoencoderKL, CLIPTextModel, Any, dict[str, Any]]:
    return (
        AutoencoderKL.from_pretrained(name, subfolder="vae"),
        CLIPTextModel.from_pretrained(name, subfolder="text_encoder", dtype=torch.float32),
        AutoTokenizer.from_pretrained(name, subfolder="tokenizer"),
        DDPMScheduler.load_config(name, subfolder="scheduler"),
    )


def _tuned_denoiser(folder: Path) -> Denoiser:
    info = read_description(folder / GENERATOR_FILE, GeneratorInfo)
    check_hashes(folder, info.files)
    tokens = InstanceTokens(*info.instance_tokens) if info.instance_tokens else None
    denoiser = Denoiser(UNet2DConditionModel.from_config(info.unet), tokens)
    denoiser.load_state_dict(load_file(folder / DENOISER_FILE))
    return denoiser


def _diffusers_denoiser(name: str) -> Denoiser:
    unet, report = UNet2DConditionModel.from_pretrained(name, subfolder="unet", output_loading_info=True)
    # diffusers only warns of these, and fine-tuning would then start from fresh gates.
    if unfit := sorted([*report["missing_keys"], *report["unexpected_keys"]]):
        raise UserError(
            f"The UNet of '{name}' does not fit diffusers' own, at {unfit[0]} for one. If it is a port of "
            f"InstanceDiffusion, name the original {instance_diffusion.CHECKPOINT_NAME} instead."
        )
    config = unet.config
    if (
        config.in_channels != config.out_channels
        or config.addition_embed_type
        or config.attention_type == "gated-text-image"
    ):
        raise UserError(
            f"'{name}' is an inpainting, image-prompted or SDXL model. The generator must be "
            "InstanceDiffusion, GLIGEN's text-box generation model, or Stable Diffusion 1 or 2."
        )
    if config.attention_type == "gated":
        return Denoiser(unet)
    gated = UNet2DConditionModel.from_config(
        {k: v for k, v in config.items() if k[0] != "_"}, attention_type="gated"
    )
    gated.load_state_dict(unet.state_dict(), strict=False)
    return Denoiser(gated)
