"""The object filter's pass over a job's images."""

from collections.abc import Sequence

import torch
from more_itertools import chunked

from godiff_edge.data.images import read_image, read_sample
from godiff_edge.data.records import Dataset
from godiff_edge.generation.cmmd import rbf
from godiff_edge.generation.frames import spread
from godiff_edge.generation.job import Job
from godiff_edge.generation.object_filter import Calibration, ObjectFilter, Pair
from godiff_edge.generation.records import Made

REFERENCE = ".reference"  # The domain of the paper's regenerated source-style frames, which are not kept.

_IMAGES_PER_CHUNK = 32


def filter_records(judge: ObjectFilter, records: Sequence[Made], data: Dataset, job: Job) -> list[Made]:
    """`records` with their scores and verdicts."""
    settings = judge.settings
    by_reference = settings.form == "paper"
    judged = [m for m in records if "kept" in m.verdicts and (m.domain == REFERENCE) == by_reference]

    def pair(made: Made) -> Pair:
        sample, rows = data.samples[made.frame], _judged_rows(made)
        generated = read_image(job.workspace / made.domain / made.file)
        return Pair(read_sample(sample), generated, sample.boxes[rows], sample.labels[rows])

    def calibrate(domain: str) -> Calibration:
        own = [made for made in judged if made.domain == domain]
        return judge.calibrate(map(pair, spread(own, settings.calibration_images, seed=0)))

    domains = list(dict.fromkeys(made.domain for made in judged))
    calibrations = dict(zip(domains, job.map("Calibrating", calibrate, domains, Calibration), strict=True))

    def score(made: Made) -> Made:
        scores, thresholds = judge.judge(pair(made), calibrations[made.domain])
        rows, verdicts = _judged_rows(made), list(made.verdicts)
        kept = scores >= thresholds
        for row, keep in zip(rows, kept, strict=True):
            verdicts[row] = "kept" if keep else "rejected"
        update: dict[str, object] = {"verdicts": verdicts, "discarded": bool(kept.mean() < settings.min_kept)}
        kernel = rbf(torch.from_numpy(scores), settings.gamma)
        for name, values in (("scores", scores), ("rbf", kernel), ("thresholds", thresholds)):
            of_row = dict(zip(rows, values.tolist(), strict=True))
            update[name] = [of_row.get(row) for row in range(len(verdicts))]
        return made.model_copy(update=update)

    chunks = job.map(
        "Filtering", lambda c: list(map(score, c)), list(chunked(judged, _IMAGES_PER_CHUNK)), list[Made]
    )
    outcomes = {(made.domain, made.frame): made for chunk in chunks for made in chunk}
    fields = ("verdicts", "discarded", "scores", "rbf", "thresholds")
    filtered = []
    for made in (made for made in records if made.domain != REFERENCE):
        outcome = outcomes.get((REFERENCE if by_reference else made.domain, made.frame), made)
        filtered.append(made.model_copy(update={name: getattr(outcome, name) for name in fields}))
    return filtered


def _judged_rows(made: Made) -> list[int]:
    return [row for row, verdict in enumerate(made.verdicts) if verdict == "kept"]
