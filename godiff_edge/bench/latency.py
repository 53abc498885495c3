"""Running detectors over a domain's frames against the clock."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np
from more_itertools import chunked

from godiff_edge.bench.frames import WORKERS
from godiff_edge.bench.report import Latency, Percentiles
from godiff_edge.data.images import read_sample
from godiff_edge.data.records import Dataset, Detections, Image, Sample
from godiff_edge.memory import collector_paused
from godiff_edge.progress import progress
from godiff_edge.runtime.predictor import Predictor

WARM_UP_CALLS, WARM_UP_SECONDS = 20, 2.0  # Whichever is reached first.
CHUNK_FRAMES, CHUNK_BYTES = 96, 256 << 20

Seconds = tuple[float, float, float]  # Of one call: preprocessing, model, postprocessing.


@dataclass
class Pass:
    """One detector's way through one domain."""

    detections: list[Detections] = field(default_factory=list)
    calls: list[Seconds] = field(default_factory=list)


def timed_passes(predictors: Sequence[Predictor], dataset: Dataset, warm_up: bool) -> list[Pass]:
    """Decode a chunk of frames on all cores, stop, time each detector on it, and repeat.

    So nothing runs beside a timed call, and a board that heats up slows all the detectors alike.
    """
    passes = [Pass() for _ in predictors]
    with progress(dataset.samples, dataset.domain, "frame") as bar:
        for frames in _chunks(dataset, math.lcm(*(predictor.batch for predictor in predictors))):
            for predictor, record in zip(predictors, passes, strict=True):
                # One call even later on: decoding and the other detectors have emptied the caches.
                _warm_up(predictor, frames[: predictor.batch], WARM_UP_CALLS if warm_up else 1)
                _time(predictor, frames, record)
            warm_up = False
            bar.update(len(frames))
    return passes


def summarise(calls: Sequence[Seconds]) -> Latency:
    stages = 1000 * np.array(calls)
    whole = stages.sum(axis=1)
    preprocess, model, postprocess = (_percentiles(stage) for stage in stages.T)
    return Latency(
        **_percentiles(whole).model_dump(),
        preprocess=preprocess,
        model=model,
        postprocess=postprocess,
        calls=len(calls),
        quantiles=np.percentile(whole, np.arange(101)).round(3).tolist(),
    )


def _chunks(dataset: Dataset, batch: int) -> Iterator[list[Image]]:
    """Whole batches but for the last, each chunk valid until the next. No thread is left in between."""
    samples, done = dataset.samples, 0
    step = batch * math.ceil(6 * WORKERS / batch)
    spent: list[Image] = []

    def read(sample: Sample) -> Image:
        # Freed all at once, the last chunk's memory would go back to the system and fault in again.
        del spent[:1]
        return read_sample(sample)

    while done < len(samples):
        frames: list[Image] = []
        with ThreadPoolExecutor(WORKERS) as pool:
            while done < len(samples) and _has_room(frames):
                frames += pool.map(read, samples[done : done + step])
                done += step
        yield frames
        spent = frames


def _has_room(frames: Sequence[Image]) -> bool:
    return len(frames) < CHUNK_FRAMES and sum(frame.nbytes for frame in frames) < CHUNK_BYTES


def _warm_up(predictor: Predictor, batch: Sequence[Image], calls: int) -> None:
    deadline = perf_counter() + WARM_UP_SECONDS
    for _ in range(calls):
        list(predictor.stream(batch))
        if perf_counter() > deadline:
            break


def _time(predictor: Predictor, frames: Sequence[Image], record: Pass) -> None:
    with collector_paused():  # A collection would walk the whole data set, and land in the detector's p99.
        for batch in chunked(frames, predictor.batch):
            start = perf_counter()
            images = predictor.preprocess(batch)
            prepared = perf_counter()
            outputs = predictor.backend.run(images)
            ran = perf_counter()
            found = predictor.postprocess(outputs, batch)
            record.calls.append((prepared - start, ran - prepared, perf_counter() - ran))
            record.detections += map(without_masks, found)


def without_masks(detections: Detections) -> Detections:
    """Only boxes are scored, and a domain's masks would fill the memory."""
    return detections if detections.masks is None else replace(detections, masks=None)


def _percentiles(milliseconds: np.ndarray) -> Percentiles:
    p50, p95, p99, most = np.percentile(milliseconds, [50, 95, 99, 100])
    return Percentiles(p50=p50, p95=p95, p99=p99, mean=milliseconds.mean(), max=most)
