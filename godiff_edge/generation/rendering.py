"""The `render` generator: physical weather over the source frames. Needs no weights and no torch."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from more_itertools import chunked

from godiff_edge.data.images import write_image
from godiff_edge.data.records import Dataset, Image
from godiff_edge.generation.frames import Frame, readable
from godiff_edge.generation.job import Job
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.generation.records import Made
from godiff_edge.weather.render import render

_FRAMES_PER_CHUNK = 8


def store(workspace: Path, made: Made, image: Image) -> None:
    path = workspace / made.domain / made.file
    path.parent.mkdir(parents=True, exist_ok=True)
    write_image(path, image)


def render_frames(recipe: GenerateRecipe, data: Dataset, frames: Sequence[Frame], job: Job) -> list[Made]:
    def work(chunk: Sequence[Frame]) -> list[Made]:
        records = []
        for frame, image in readable(chunk):
            for domain in recipe.domains:
                made = Made.of(frame, domain, (image.shape[1], image.shape[0]), recipe.seed)
                store(job.workspace, made, render(image, domain, np.random.default_rng(made.seed)))
                records.append(made)
        return records

    # OpenCV and NumPy release the GIL, so threads scale. OpenCV's count respects a container's CPU quota.
    threads = max(1, cv2.getNumberOfCPUs() // job.team.size)
    chunks = job.map("Rendering", work, list(chunked(frames, _FRAMES_PER_CHUNK)), list[Made], threads)
    return [made for chunk in chunks for made in chunk]
