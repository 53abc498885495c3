"""What an export calibrates on and is checked on: source frames, as they are and in each weather."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from godiff_edge.data.images import read_sample
from godiff_edge.data.records import Dataset, Image, Sample
from godiff_edge.models.run import FRAMES_FOLDER, RunInfo
from godiff_edge.weather.render import WEATHERS, render

SOURCE = "source"
DOMAINS = (SOURCE, *WEATHERS)


def kept_frames(run: Path, info: RunInfo) -> Dataset:
    """The source frames that a run holds. They have no labels."""
    paths = sorted(run / name for name in info.files if Path(name).parent == Path(FRAMES_FOLDER))
    samples = (Sample(path, None, np.zeros((0, 4), np.float32), np.zeros(0, np.int64)) for path in paths)
    return Dataset(str(run / FRAMES_FOLDER), "images", info.classes, tuple(samples))


def subset(dataset: Dataset, domain: str, count: int) -> Dataset:
    """Up to `count` frames from all through the set; where there are enough, each domain gets its own."""
    total = len(dataset.samples)
    if total <= count:
        return dataset
    positions = (np.arange(count) + DOMAINS.index(domain) / len(DOMAINS)) * total / count
    return replace(dataset, samples=tuple(dataset.samples[int(position)] for position in positions))


def frames_in(dataset: Dataset, domain: str) -> Iterator[Image]:
    """Each frame of the set in that domain, the same on every call."""
    for index, sample in enumerate(dataset.samples):
        frame = read_sample(sample)
        seed = [DOMAINS.index(domain), index]
        yield frame if domain == SOURCE else render(frame, domain, np.random.default_rng(seed))


def frames_of_every_domain(dataset: Dataset, count: int) -> Iterator[Image]:
    for domain in DOMAINS:
        yield from frames_in(subset(dataset, domain, count), domain)
