"""The accuracy gate: how much AP a graph loses against its run, and how much of that may be chance.

On a few hundred frames, one box of a rare class moves mAP by a point. So a domain fails only where its loss
is beyond the allowance by more than a paired bootstrap over frames can explain. Two means are held to that:
over classes, which sees a rare class go, and over objects, which is far steadier and sees a small broad loss.
"""

from dataclasses import dataclass
from itertools import tee

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from godiff_edge.data.records import Dataset
from godiff_edge.data.scoring import Ranking, Scores, score
from godiff_edge.export.frames import DOMAINS, SOURCE, frames_in, subset
from godiff_edge.export.profile import GateSettings
from godiff_edge.progress import progress
from godiff_edge.runtime.predictor import Predictor

_RESAMPLES = 200
_CONFIDENCE = 0.999  # Of each of the twelve tests, so that about one sound export in a hundred trips any.


@dataclass(frozen=True)
class Loss:
    """In points of AP50, as the whole area under the precision curve: 11 points would add steps."""

    run: float
    bundle: float
    chance: float  # The loss that the choice of frames could explain.

    def exceeds(self, allowed: float) -> bool:
        return self.run - self.bundle > allowed + self.chance


@dataclass(frozen=True)
class DomainResult:
    frames: int
    per_class: Loss
    per_object: Loss
    passed: bool


class Gate:
    def __init__(self, run: Predictor, data: Dataset, settings: GateSettings) -> None:
        self.run, self.max_loss = run, settings.max_loss
        self.sets = {
            domain: subset(data, domain, settings.frames if domain == SOURCE else settings.weather_frames)
            for domain in DOMAINS
        }
        self._run_scores: dict[str, Scores] = {}

    def judge(self, bundle: Predictor) -> dict[str, DomainResult]:
        """Each domain that has objects, as far as the first that fails."""
        results = {}
        for domain, dataset in self.sets.items():
            frames = iter(
                progress(frames_in(dataset, domain), f"Scoring {domain}", total=len(dataset.samples))
            )
            if domain in self._run_scores:
                found = list(bundle.stream(frames))
            else:  # Side by side, so that each frame is rendered once and none is held.
                for_run, for_bundle = tee(frames)
                pairs = list(zip(self.run.stream(for_run), bundle.stream(for_bundle), strict=True))
                self._run_scores[domain] = score(dataset, (pair[0] for pair in pairs))
                found = [pair[1] for pair in pairs]
            if self._run_scores[domain].map50 is not None:
                results[domain] = compare_scores(
                    self._run_scores[domain], score(dataset, found), self.max_loss
                )
                if not results[domain].passed:
                    break
        return results


def compare_scores(run: Scores, bundle: Scores, max_loss: float) -> DomainResult:
    count = run.frame_count
    resamples = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    # How often each frame counts: once in the first row, then as in each resample.
    repeats = np.vstack([np.ones(count), resamples])
    spread = stdtrit(count - 1, _CONFIDENCE) if count > 1 else None
    per_class, per_object = (
        Loss(
            float(before[0]),
            float(after[0]),
            100.0 if spread is None else min(100.0, float(spread * np.std((before - after)[1:]))),
        )
        for before, after in zip(_mean_aps(run, repeats), _mean_aps(bundle, repeats), strict=True)
    )
    passed = not (per_class.exceeds(max_loss) or per_object.exceeds(max_loss))
    return DomainResult(count, per_class, per_object, passed)


def _mean_aps(scores: Scores, repeats: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """For each row of `repeats`: the mean AP over classes, and over objects."""
    rankings = scores.voc_rankings.values()
    objects = np.array([repeats[:, ranking.object_frames].sum(1) for ranking in rankings])
    aps = np.array([_precision_sum(ranking, repeats) for ranking in rankings]) / np.maximum(objects, 1)
    return [100 * (aps * weight).sum(0) / np.maximum(weight.sum(0), 1) for weight in (objects > 0, objects)]


def _precision_sum(ranking: Ranking, repeats: NDArray[np.float64]) -> NDArray[np.float64]:
    """The interpolated precision at each hit, summed."""
    sums = []
    for row in repeats:
        counts = row[ranking.frames]
        hits = counts[ranking.hits]
        found, false = hits.cumsum(), (counts * ranking.false_alarms).cumsum()[ranking.hits]
        precision = found / np.maximum(found + false, 1)
        sums.append(hits @ np.maximum.accumulate(precision[::-1])[::-1])
    return np.array(sums)
