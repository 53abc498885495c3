"""Adapting the generator to the source domain."""

import json
import logging
import time
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn
from transformers import get_cosine_schedule_with_warmup

from godiff_edge.data.records import Dataset
from godiff_edge.errors import UserError
from godiff_edge.files import atomic, write_text
from godiff_edge.generation.denoiser import Denoiser
from godiff_edge.generation.frames import choose_frames, seed_of
from godiff_edge.generation.job import Job, open_job
from godiff_edge.generation.latents import Examples, cache_examples
from godiff_edge.generation.loading import choose_device, choose_dtype
from godiff_edge.generation.model import DiffusionModel, Layout
from godiff_edge.generation.prompts import Prompter
from godiff_edge.generation.recipe import GenerateRecipe, check_tunable
from godiff_edge.generation.weights import (
    DENOISER_FILE,
    GENERATOR_FILE,
    PARTS,
    load_model,
    model_identity,
    save_model,
)
from godiff_edge.progress import progress

METRICS_FILE = "metrics.jsonl"
SECONDS_BETWEEN_SAVES = 60.0

_STATE_FILE = "state.pt"
_STEPS_PER_ROW = 50
_UNGROUNDED_SHARE = 0.15  # Of the steps, where all the weights learn.
_SMALL_CELLS = 2  # Boxes with a side of up to so many latent cells get the full `object_weight`.

logger = logging.getLogger(__name__)


def finetune(recipe: GenerateRecipe, data: Dataset, out: Path, *, overwrite: bool = False) -> None:
    """Write a generator that a recipe's `model` can name. Called again after a kill, it carries on."""
    check_tunable(recipe)
    frames = choose_frames(recipe, data)
    inputs = {"data": data.fingerprint(), "model": model_identity(recipe.model)}
    settings = recipe.model_dump(mode="json", exclude={"domains", "edit", "filter"})
    entries = [*PARTS, DENOISER_FILE, METRICS_FILE, GENERATOR_FILE]
    only_read = [*data.folders, *filter(Path.is_dir, [Path(recipe.model)])]
    with open_job(Path(out), entries, [settings, inputs], only_read, overwrite) as job:
        device = choose_device()
        dtype = choose_dtype(recipe.precision, device)
        model = load_model(recipe)
        model.place(device, torch.float32)  # What is saved must not have been rounded.
        examples = cache_examples(
            recipe, model, Prompter(recipe, data.classes, device, dtype), frames, job, dtype
        )
        logger.info("Fine-tuning on %d examples, on %s in %s.", len(examples.all), device, dtype)
        losses = _train(recipe, model, examples, job, dtype)
        if job.team.leads:
            rows = [
                {
                    "step": min(start + _STEPS_PER_ROW, len(losses)),
                    "loss": np.mean(losses[start : start + _STEPS_PER_ROW]),
                }
                for start in range(0, len(losses), _STEPS_PER_ROW)
            ]
            write_text(job.workspace / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in rows))
            save_model(job.workspace, model, settings, inputs)


def _train(
    recipe: GenerateRecipe, model: DiffusionModel, examples: Examples, job: Job, dtype: torch.dtype
) -> list[float]:
    """The loss of every step."""
    settings, device = recipe.finetune, model.device
    weights = _unfreeze(model.denoiser, recipe)
    optimiser = torch.optim.AdamW(weights.values(), settings.learning_rate, weight_decay=0, fused=True)
    schedule = get_cosine_schedule_with_warmup(optimiser, settings.warmup_steps, settings.steps)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    parts = {"optimiser": optimiser, "schedule": schedule, "scaler": scaler}

    path, losses = job.workspace / _STATE_FILE, []
    if path.exists():
        state = torch.load(path, map_location="cpu", weights_only=True)
        model.denoiser.load_state_dict(state["weights"], strict=False)
        for name, part in parts.items():
            if state[name]:  # A run that began on a CPU has no loss scale to hand to a GPU.
                part.load_state_dict(state[name])
        losses = state.pop("losses")
        logger.info("Carrying on from step %d.", len(losses))
        del state
    # Autocast is ours and not accelerate's, whose precision is fixed for the life of the process.
    idle_gates = DistributedDataParallelKwargs(find_unused_parameters=settings.weights == "all")
    accelerator = Accelerator(cpu=device.type == "cpu", mixed_precision="no", kwargs_handlers=[idle_gates])
    denoiser = accelerator.prepare(model.denoiser)

    saved = time.monotonic()
    steps = range(len(losses), settings.steps)
    bar = progress(
        steps, "Fine-tuning", "step", initial=steps.start, total=steps.stop, disable=not job.team.leads
    )
    for step in bar:
        # All of a step's chance comes from its number, so a resumed run equals an unbroken one.
        rng = np.random.default_rng(seed_of(recipe.seed, step, job.team.index))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = _loss(recipe, model, denoiser, *examples.draw(rng, settings.batch), rng)
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(weights.values(), 1.0, foreach=True)
        scaler.step(optimiser)
        scaler.update()
        schedule.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        if not np.isfinite(losses[-1]):
            raise UserError(
                f"The loss is {losses[-1]} at step {step}. "
                "Lower finetune.learning_rate, or set precision to bf16 or fp32."
            )
        bar.set_postfix(loss=f"{np.mean(losses[-_STEPS_PER_ROW:]):.4f}", refresh=False)
        if job.team.leads and time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
            state = {name: part.state_dict() for name, part in parts.items()}
            with atomic(path) as scratch, scratch.open("wb") as file:
                torch.save({**state, "weights": weights, "losses": losses}, file)
            saved = time.monotonic()
    return losses


def _unfreeze(denoiser: Denoiser, recipe: GenerateRecipe) -> dict[str, nn.Parameter]:
    """GLIGEN and InstanceDiffusion train only what they added, so that the base keeps its night and fog."""
    denoiser.train()
    denoiser.scaleu.enabled = recipe.sampler.scaleu
    if recipe.finetune.recompute:
        denoiser.unet.enable_gradient_checkpointing()
    for name, weight in denoiser.named_parameters():
        added = not name.startswith("unet.") or ".fuser." in name
        weight.requires_grad_(added or recipe.finetune.weights == "all")
    denoiser.scaleu.requires_grad_(recipe.sampler.scaleu)
    return {name: weight for name, weight in denoiser.named_parameters() if weight.requires_grad}


def _loss(
    recipe: GenerateRecipe,
    model: DiffusionModel,
    denoiser: nn.Module,
    latents: Tensor,
    layouts: list[Layout],
    rng: np.random.Generator,
) -> Tensor:
    settings, noising, size = recipe.finetune, model.noising, (latents.shape[2], latents.shape[3])
    # A small object is a few cells among thousands, and an even loss learns to leave it out.
    extra = [
        layout.paint([_SMALL_CELLS / max(side, _SMALL_CELLS) for side in layout.sides(*size)], *size)
        for layout in layouts
    ]
    cell_weights = 1 + (settings.object_weight - 1) * torch.stack(extra).to(model.device)
    told = [Layout(prompt="") if rng.random() < settings.drop_conditions else layout for layout in layouts]

    latents = latents.to(model.device)
    noise = torch.from_numpy(rng.standard_normal(latents.shape, np.float32)).to(model.device)
    timesteps = torch.from_numpy(rng.integers(len(noising), size=len(latents))).to(model.device)
    wants_velocity = noising.config.prediction_type == "v_prediction"
    target = noising.get_velocity(latents, noise, timesteps) if wants_velocity else noise
    # The sampler's last steps leave the gated attention out. A frozen UNet never forgets how to do without.
    ungrounded = settings.weights == "all" and rng.random() < _UNGROUNDED_SHARE
    prediction = denoiser(
        noising.add_noise(latents, noise, timesteps),
        timesteps,
        model.encode_prompts([layout.prompt for layout in told]),
        *(() if ungrounded else model.encode_objects(told, recipe.max_objects)),
    )
    return ((prediction - target).square() * cell_weights).mean() / cell_weights.mean()
