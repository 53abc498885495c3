"""From the scores of one model in one domain to the figures in its report."""

from typing import Any

import numpy as np

from godiff_edge.bench.intervals import Bootstrap, interval, mean_over_classes, pack
from godiff_edge.bench.report import THIN_CLASS, ClassResult, Mark, WorstFrame
from godiff_edge.data.images import image_size
from godiff_edge.data.matching import Flags
from godiff_edge.data.records import Dataset, readable
from godiff_edge.data.scoring import VOC_RECALLS, Scores

WORST_FRAMES = 4
_CURVE_RECALLS = np.arange(51) / 50


def accuracy_figures(scores: Scores, bootstrap: Bootstrap, threshold: float) -> dict[str, Any]:
    """The fields of a `DomainResult` that come from the labels."""
    hits, false_alarms = _acted_on(scores, threshold)
    figures: dict[str, Any] = {}
    if scores.classes:
        figures["false_alarms_per_frame"] = false_alarms.sum() / scores.frame_count
    if scores.map50 is None:
        return figures
    resamples = {name: bootstrap.ap(ranking, VOC_RECALLS) for name, ranking in scores.voc_rankings.items()}
    map_resamples = mean_over_classes(list(resamples.values()))
    found, false = (
        dict(zip(scores.classes, np.bincount(scores.found.labels[flags], minlength=len(scores.classes))))  # noqa: B905
        for flags in (hits, false_alarms)
    )
    classes = {
        name: ClassResult(
            boxes=len(ranking.object_frames),
            too_few_boxes=len(ranking.object_frames) < THIN_CLASS,
            ap50_interval=interval(scores.ap50[name], resamples[name]),
            precision=_percent(found[name], found[name] + false[name]),
            recall=100 * found[name] / len(ranking.object_frames),
            curve=(100 * ranking.precisions(_CURVE_RECALLS)).round(1).tolist(),
        )
        for name, ranking in scores.voc_rankings.items()
    }
    boxes = sum(result.boxes for result in classes.values())
    return figures | {
        "map50": scores.map50,
        "map50_interval": interval(scores.map50, map_resamples),
        "ap50": scores.ap50,
        "map50_101": scores.map50_101,
        "coco_ap": scores.coco_map(),
        "coco_ap75": scores.coco_map(iou_indices=[5]),
        "coco_ap_by_size": {size: scores.coco_map(size) for size in ("small", "medium", "large")},
        "precision": _percent(hits.sum(), hits.sum() + false_alarms.sum()),
        "recall": _percent(hits.sum(), boxes),
        "boxes": boxes,
        "classes": classes,
        "resamples": pack(map_resamples),
    }


def worst_frames(dataset: Dataset, scores: Scores, threshold: float) -> list[WorstFrame]:
    """The frames with the most misses and false alarms at the working threshold, each weighed by its size.

    By count alone, a row of distant specks would always come before a missed car straight ahead.
    """
    found, truth = scores.found, scores.truth
    hits, false_alarms = _acted_on(scores, threshold)
    missed = truth.is_object.copy()
    missed[scores.matched[hits]] = False
    wrong = np.concatenate([truth.boxes[missed], found.boxes[false_alarms]])
    sizes = np.sqrt((wrong[:, 2:] - wrong[:, :2]).prod(axis=1))
    errors = np.bincount(np.concatenate([truth.frames[missed], found.frames[false_alarms]]), sizes)

    def detections(flags: Flags) -> list[Mark]:
        return [
            Mark(box=_rounded(box), label=dataset.classes[label], score=round(float(score), 3))
            for box, label, score in zip(
                found.boxes[flags], found.labels[flags], found.scores[flags], strict=True
            )
        ]

    worst = []
    for frame in np.argsort(-errors, kind="stable")[: min(WORST_FRAMES, np.count_nonzero(errors))]:
        sample, here = dataset.samples[frame], found.frames == frame
        misses = [
            Mark(box=_rounded(truth.boxes[row]), label=dataset.classes[truth.labels[row]])
            for row in np.flatnonzero(missed & (truth.frames == frame))
        ]
        worst.append(
            WorstFrame(
                file=readable(dataset.key(sample)),
                size=sample.size or image_size(sample.path),
                hits=detections(hits & here),
                misses=misses,
                false_alarms=detections(false_alarms & here),
                ignored=[_rounded(box) for box in sample.ignored.boxes],
            )
        )
    return worst


def _acted_on(scores: Scores, threshold: float) -> tuple[Flags, Flags]:
    kept = scores.found.scores >= threshold
    return kept & (scores.matched >= 0), kept & scores.false_alarms


def _percent(part: np.integer | int, whole: np.integer | int) -> float | None:
    return 100 * int(part) / int(whole) if whole else None


def _rounded(box: Any) -> Any:
    return tuple(round(value, 1) for value in box.tolist())
