"""The `render` generator: physical weather over the source frames. Needs no weights and no torch."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from godiff_edge.data.images import read_sample, write_image
from godiff_edge.data.records import Dataset, Image
from godiff_edge.errors import UserError
from godiff_edge.generation.job import Frame, Job, chunked
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.generation.records import Made
from godiff_edge.weather.render import render

_FRAMES_PER_CHUNK = 8

logger = logging.getLogger(__name__)


def readable(frames: Sequence[Frame]) -> Iterator[tuple[Frame, Image]]:
    """Each frame with its pixels. One damaged file must not end a job of days, so it is named and skipped."""
    for frame in frames:
        try:
            yield frame, read_sample(frame.sample)
        except UserError as error:
            logger.warning("Skipped: %s", error)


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
    chunks = job.map("Rendering", work, chunked(frames, _FRAMES_PER_CHUNK), list[Made], threads)
    return [made for chunk in chunks for made in chunk]
