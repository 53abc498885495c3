"""The training examples of fine-tuning: frames encoded once, with their prompts, and kept on disk."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from more_itertools import chunked
from safetensors.torch import load_file, save_file
from torch import Tensor

from godiff_edge.errors import UserError
from godiff_edge.files import atomic
from godiff_edge.generation.frames import Frame, readable, seed_of
from godiff_edge.generation.job import Job
from godiff_edge.generation.model import DiffusionModel, Layout
from godiff_edge.generation.prompts import Prompter
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.weather.render import render

_FRAMES_PER_CHUNK = 64

Example = tuple[Tensor, Layout]


class Examples:
    def __init__(self, examples: Sequence[Example]) -> None:
        self.all = examples
        self.by_shape = defaultdict(list)
        for example in examples:
            self.by_shape[example[0].shape].append(example)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Tensor, list[Layout]]:
        """A batch of one shape. Every example is as likely as any other."""
        alike = self.by_shape[self.all[int(rng.integers(len(self.all)))][0].shape]
        latents, layouts = zip(*(alike[index] for index in rng.integers(len(alike), size=count)), strict=True)
        return torch.stack([latent.float() for latent in latents]), list(layouts)


def cache_examples(
    recipe: GenerateRecipe,
    model: DiffusionModel,
    prompter: Prompter,
    frames: Sequence[Frame],
    job: Job,
    dtype: torch.dtype,
) -> Examples:
    folder, words = job.workspace / "latents", recipe.wording
    weathers = {words.source: None} | {name: words.styles[name].render for name in recipe.finetune.rendered}

    @torch.inference_mode()
    def work(chunk: Sequence[Frame]) -> list[Layout]:
        latents: list[Tensor] = []
        layouts = []
        for frame, image in readable(chunk):
            versions = []
            for domain, weather in weathers.items():
                seed = seed_of(recipe.seed, domain, frame.key)
                layouts.append(prompter.layout(frame.sample, image, domain, seed, plain=True))
                versions.append(render(image, weather, np.random.default_rng(seed)) if weather else image)
            # Not around the prompts too: their decoder must stay in FP32.
            with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
                latents += model.encode_images(versions, model.latent_size(image, recipe.resolution)).cpu()
        folder.mkdir(exist_ok=True)
        with atomic(folder / f"{chunk[0].index}.safetensors") as scratch:
            save_file({str(row): latent.half().contiguous() for row, latent in enumerate(latents)}, scratch)
        return layouts

    chunks = list(chunked(frames, _FRAMES_PER_CHUNK))
    examples = []
    for chunk, layouts in zip(chunks, job.map("Encoding", work, chunks, list[Layout]), strict=True):
        stored = load_file(folder / f"{chunk[0].index}.safetensors")
        examples += [(stored[str(row)], layout) for row, layout in enumerate(layouts)]
    if not examples:
        raise UserError("No image of the data set could be read.")
    return Examples(examples)
