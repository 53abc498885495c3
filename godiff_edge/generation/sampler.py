"""The sampling loop: guidance, scheduled grounding, the multi-instance sampler, and editing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from diffusers import DPMSolverMultistepScheduler, PNDMScheduler
from torch import Tensor

from godiff_edge.generation.model import DiffusionModel, Layout
from godiff_edge.generation.recipe import GenerateRecipe, Sampler


class _Branches:
    """Latents that are denoised side by side, each towards its own layout."""

    def __init__(
        self, model: DiffusionModel, recipe: GenerateRecipe, layouts: Sequence[Layout], strength: float
    ) -> None:
        self.denoiser, self.guidance, self.batch = model.denoiser, recipe.sampler.guidance, recipe.batch
        self.solver = _solver(model, recipe.sampler, strength)
        self.evaluations = 0  # Of the UNet, per branch.
        layouts = [*layouts, Layout(prompt=recipe.wording.negative)]
        self.context = model.encode_prompts([layout.prompt for layout in layouts])
        self.tokens = self.denoiser.tokens(*model.encode_objects(layouts, recipe.max_objects))

    def step(self, latents: Tensor, timestep: Tensor, grounded: bool) -> Tensor:
        guided = self.guidance > 1
        predictions = []
        # A batch at a time, so that memory does not grow with the number of objects.
        for rows in torch.arange(len(latents), device=latents.device).split(self.batch):
            inputs = latents[rows]
            if guided:  # The last row holds the negative prompt and no objects.
                inputs, rows = inputs.repeat(2, 1, 1, 1), torch.cat([torch.full_like(rows, -1), rows])
            tokens = self.tokens[rows] if grounded else None
            prediction = self.denoiser.predict(inputs, timestep, self.context[rows], tokens)
            if guided:
                unwanted, wanted = prediction.chunk(2)
                prediction = unwanted.lerp(wanted, self.guidance)
            predictions.append(prediction)
        self.evaluations += 1 + guided
        return self.solver.step(torch.cat(predictions), timestep, latents).prev_sample


def _solver(model: DiffusionModel, settings: Sampler, strength: float) -> Any:
    if settings.solver == "plms":
        solver = PNDMScheduler.from_config(model.scheduler_config, skip_prk_steps=True)
        solver.set_timesteps(settings.steps, model.device)
    else:
        solver = DPMSolverMultistepScheduler.from_config(model.scheduler_config)
        first = strength * solver.config.num_train_timesteps - 1
        timesteps = np.unique(np.linspace(first, 0, settings.steps, endpoint=False).round())[::-1]
        solver.set_timesteps(device=model.device, timesteps=timesteps.tolist())
    return solver


@torch.inference_mode()
def sample(
    model: DiffusionModel,
    recipe: GenerateRecipe,
    layouts: Sequence[Layout],
    noise: Tensor,
    start: Tensor | None = None,
) -> tuple[Tensor, list[int]]:
    """Clean latents [B, C, H, W], and the UNet evaluations that each took. With `start`, those are edited."""
    settings = recipe.sampler
    model.denoiser.scaleu.enabled = settings.scaleu
    strength = 1.0 if start is None else recipe.edit.strength
    scenes = _Branches(model, recipe, layouts, strength)
    timesteps = scenes.solver.timesteps
    latents = noise if start is None else model.noising.add_noise(start, noise, timesteps[:1])
    held = None if start is None else _held(layouts, recipe.edit.hold_cells, noise)

    # The multi-instance sampler: at first each object is also denoised alone, so that its words don't leak
    # into its neighbours. Then a scene's latents and those of its objects are averaged.
    alone = [
        Layout(prompt=phrase, phrases=[phrase], boxes=[box])
        for layout in layouts
        for phrase, box in zip(layout.phrases, layout.boxes, strict=True)
    ]
    steps_alone = int(settings.instance_share * min(settings.steps, len(timesteps))) if alone else 0
    if steps_alone and len(timesteps) > settings.steps:
        steps_alone += 1  # PLMS takes two turns over its first step, and drops the latents in between.
    counts = [len(layout.boxes) for layout in layouts]
    if steps_alone:
        instances = _Branches(model, recipe, alone, strength)
        instance_latents = latents.repeat_interleave(torch.tensor(counts, device=latents.device), 0)

    for step, timestep in enumerate(timesteps):
        grounded = step < max(1, int(settings.grounded_share * len(timesteps)))
        latents = scenes.step(latents, timestep, grounded)
        if step < steps_alone:
            instance_latents = instances.step(instance_latents, timestep, grounded)
        if step + 1 == steps_alone:
            groups = zip(latents.split(1), instance_latents.split(counts), strict=True)
            latents = torch.stack([torch.cat(group).mean(0) for group in groups])
        if held is not None and step + 1 < len(timesteps):
            unedited = model.noising.add_noise(start, noise, timesteps[step + 1 : step + 2])
            latents = unedited.where(held >= (step + 1) / len(timesteps), latents)

    per_object = instances.evaluations if steps_alone else 0
    return latents, [scenes.evaluations + count * per_object for count in counts]


def _held(layouts: Sequence[Layout], cells: float, like: Tensor) -> Tensor:
    """Per cell, the share of the steps for which it follows the start. Noise drowns small objects first."""
    height, width = like.shape[2:]
    shares = [
        layout.paint(
            [1 - side / cells if cells else 0 for side in layout.sides(height, width)], height, width
        )
        for layout in layouts
    ]
    return torch.stack(shares).to(like.device)
