"""The `diffusion` and `diffusion-edit` generators: prompts, sampling, then the object filter."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from more_itertools import chunked

from godiff_edge.data.letterbox import resize
from godiff_edge.data.records import Dataset, Image
from godiff_edge.errors import UserError
from godiff_edge.generation.encoders import ImageEncoder
from godiff_edge.generation.filtering import REFERENCE, filter_records
from godiff_edge.generation.frames import Frame, readable
from godiff_edge.generation.job import Job
from godiff_edge.generation.loading import choose_device, choose_dtype
from godiff_edge.generation.model import DiffusionModel, Layout
from godiff_edge.generation.object_filter import ObjectFilter
from godiff_edge.generation.prompts import Prompter, conditioned
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.generation.records import Made
from godiff_edge.generation.rendering import store
from godiff_edge.generation.sampler import sample
from godiff_edge.generation.weights import load_model
from godiff_edge.weather.render import render

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Order:
    made: Made
    layout: Layout
    start: Image | None


def diffuse_frames(recipe: GenerateRecipe, data: Dataset, frames: Sequence[Frame], job: Job) -> list[Made]:
    device = choose_device()
    dtype = choose_dtype(recipe.precision, device)
    # Every model is loaded first: missing weights must not come to light after hours of sampling.
    model = load_model(recipe)
    _check_gates(recipe, model)
    model.place(device, dtype)
    prompter = Prompter(recipe, data.classes, device, dtype)
    encoder, judge = prompter.tagger, None
    if recipe.filter:
        if encoder is None or encoder.spec != recipe.filter.encoder:
            encoder = ImageEncoder(recipe.filter.encoder, device, dtype, "--set filter.encoder.model=FOLDER")
        judge = ObjectFilter(recipe.filter, encoder)
    logger.info("Generating on %s in %s.", device, str(dtype).removeprefix("torch."))

    def work(chunk: tuple[str, Sequence[Frame]]) -> list[Made]:
        domain, its_frames = chunk
        by_size = defaultdict(list)
        for frame, image in readable(its_frames):
            order = _order(recipe, prompter, frame, image, domain)
            by_size[model.latent_size(image, recipe.resolution)].append(order)
        for size, orders in by_size.items():
            for order, image in zip(orders, _paint(recipe, model, orders, size), strict=True):
                store(job.workspace, order.made, resize(image, *order.made.size))
        return sorted((order.made for orders in by_size.values() for order in orders), key=lambda m: m.frame)

    domains = [*recipe.domains, *([REFERENCE] if recipe.filter and recipe.filter.form == "paper" else [])]
    chunks = [(domain, batch) for batch in chunked(frames, recipe.batch) for domain in domains]
    records = [made for chunk in job.map("Generating", work, chunks, list[Made]) for made in chunk]
    return filter_records(judge, records, data, job) if judge else records


def _check_gates(recipe: GenerateRecipe, model: DiffusionModel) -> None:
    if model.denoiser.heeds_boxes:
        return
    fault = f"'{recipe.model}' has not learnt to follow boxes"
    if recipe.generator == "diffusion" or recipe.filter is None:
        raise UserError(
            f"{fault}, so the labels would not fit its images. "
            "Train it with `godiff-edge finetune`, or choose InstanceDiffusion's or GLIGEN's weights."
        )
    logger.warning("%s. Objects stay only as far as the edit leaves them, which the filter checks.", fault)


def _order(recipe: GenerateRecipe, prompter: Prompter, frame: Frame, image: Image, domain: str) -> _Order:
    made = Made.of(frame, domain, (image.shape[1], image.shape[0]), recipe.seed)
    style = recipe.wording.source if domain == REFERENCE else domain
    layout = prompter.layout(frame.sample, image, style, made.seed, plain=domain == REFERENCE)
    phrase_of = dict(zip(conditioned(frame.sample, recipe.max_objects), layout.phrases, strict=True))
    made.prompt = layout.prompt
    made.phrases = [phrase_of.get(row) for row in range(len(made.verdicts))]
    made.verdicts = ["unconditioned" if phrase is None else "kept" for phrase in made.phrases]
    if recipe.generator == "diffusion":
        return _Order(made, layout, None)
    weather = recipe.wording.styles[style].render
    return _Order(
        made, layout, render(image, weather, np.random.default_rng(made.seed)) if weather else image
    )


@torch.inference_mode()
def _paint(
    recipe: GenerateRecipe, model: DiffusionModel, orders: Sequence[_Order], size: tuple[int, int]
) -> list[Image]:
    # Drawn on the CPU, so that a seed means the same noise on any device.
    shape = (model.denoiser.unet.config.in_channels, *size)
    noise = [torch.randn(shape, generator=torch.Generator().manual_seed(order.made.seed)) for order in orders]
    starts = [order.start for order in orders if order.start is not None]
    latents, evaluations = sample(
        model,
        recipe,
        [order.layout for order in orders],
        torch.stack(noise).to(model.device),
        model.encode_images(starts, size) if starts else None,
    )
    for order, count in zip(orders, evaluations, strict=True):
        order.made.unet_evaluations = count
    return model.decode_images(latents)
