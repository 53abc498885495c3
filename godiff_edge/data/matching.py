"""Which detection found which object, by the VOC rule and by the COCO rule, for a whole set at once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.records import ANY_CLASS, Boxes, Dataset, Detections, Labels

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Bits = NDArray[np.uint64]

LEAST_IOU = 0.5
COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
COCO_MAX_DETECTIONS = 100  # Per frame and class.
_PAIRS_AT_ONCE = 1 << 17

# COCO matches 40 times, once per size and IoU. Each is one bit of a word here, so all 40 run together.
_EVERY_IOU = (1 << len(COCO_IOUS)) - 1
_EVERY_SIZE = sum(1 << size * len(COCO_IOUS) for size in range(len(COCO_SIZES)))


def coco_bit(size: str, iou_index: int) -> np.uint64:
    return np.uint64(1 << list(COCO_SIZES).index(size) * len(COCO_IOUS) + iou_index)


@dataclass(frozen=True)
class Found:
    """All detections of the set's classes, by frame, then class, then falling score."""

    frames: Indices
    labels: Labels
    scores: NDArray[np.float32]
    boxes: Boxes


@dataclass(frozen=True)
class Truth:
    """All objects by frame, followed by all ignored regions by frame."""

    frames: Indices
    labels: Labels
    boxes: Boxes
    is_object: Flags
    is_crowd: Flags
    sizes: Bits  # The COCO bits in which it counts. None for an ignored region.


@dataclass(frozen=True)
class Pairs:
    """The detections and truths that overlap enough to matter, by detection, then falling overlap."""

    found: Indices
    truth: Indices
    overlaps: NDArray[np.float64]


def gather_found(classes: Sequence[str], detections: Iterable[Detections], frame_count: int) -> Found:
    index_of = {name: index for index, name in enumerate(classes)}
    tables: dict[tuple[str, ...], Labels] = {}
    labels, scores, boxes = [], [], []
    for one in detections:
        if one.classes not in tables:
            tables[one.classes] = np.array([index_of.get(name, -1) for name in one.classes], np.int64)
        own = tables[one.classes][one.class_indices]
        order = np.lexsort((-one.scores, own))[np.count_nonzero(own < 0) :]
        labels.append(own[order])
        scores.append(one.scores[order])
        boxes.append(one.boxes.take(order, axis=0))
    if len(labels) != frame_count:
        raise ValueError(f"Got detections for {len(labels)} frames, and the data set has {frame_count}.")
    return Found(_frames_of(labels), _join(labels, np.int64), _join(scores, np.float32), _join_boxes(boxes))


def gather_truth(dataset: Dataset) -> Truth:
    samples, regions = dataset.samples, [sample.ignored for sample in dataset.samples]
    labels, region_labels = [s.labels for s in samples], [r.labels for r in regions]
    areas = _join([_areas(s.boxes) if s.areas is None else s.areas for s in samples], np.float64)
    is_crowd = _join([np.zeros(len(areas), bool), *(r.crowd for r in regions)], np.bool_)
    return Truth(
        frames=np.concatenate([_frames_of(labels), _frames_of(region_labels)]),
        labels=_join(labels + region_labels, np.int64),
        boxes=_join_boxes([s.boxes for s in samples] + [r.boxes for r in regions]),
        is_object=np.arange(len(is_crowd)) < len(areas),
        is_crowd=is_crowd,
        sizes=np.pad(_size_bits(areas), (0, len(is_crowd) - len(areas))),
    )


def find_pairs(found: Found, truth: Truth, class_count: int) -> Pairs:
    # The detections that a truth can meet are one run of `found`: its frame's, of its class or of any.
    groups = found.frames * class_count + found.labels
    any_class = truth.labels == ANY_CLASS
    first_group = truth.frames * class_count + np.where(any_class, 0, truth.labels)
    starts = np.searchsorted(groups, first_group)
    counts = np.searchsorted(groups, first_group + np.where(any_class, class_count, 1)) - starts
    ends = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1
    left, right = found.boxes[:, 0].copy(), found.boxes[:, 2].copy()
    parts = []
    for chunk in np.split(np.arange(len(counts)), ends):
        truths = np.repeat(chunk, counts[chunk])
        founds = np.arange(len(truths))
        founds += np.repeat(starts[chunk] + counts[chunk] - np.cumsum(counts[chunk]), counts[chunk])
        # Most pairs lie side by side, and this is the cheapest way to see it.
        near = np.flatnonzero(
            (left[founds] < np.repeat(truth.boxes[chunk, 2], counts[chunk]))
            & (right[founds] > np.repeat(truth.boxes[chunk, 0], counts[chunk]))
        )
        founds, truths = founds[near], truths[near]
        overlaps = _overlaps(found.boxes.take(founds, 0), truth.boxes.take(truths, 0), truth.is_crowd[truths])
        enough = overlaps >= LEAST_IOU
        parts.append((founds[enough], truths[enough], overlaps[enough]))
    founds, truths, overlaps = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((-overlaps, founds))
    return Pairs(founds[order], truths[order], overlaps[order])


def match_voc(found: Found, truth: Truth, pairs: Pairs) -> tuple[Indices, Flags]:
    """Per detection, the object that it found or -1, and whether it is a false alarm. Some are neither.

    A detection claims the box of its class that it overlaps most, and the best claim on an object wins.
    A claim on a difficult object is excused, and so is whatever else lies in a crowd or a classless region.
    """
    excuses_only = (truth.is_crowd | (truth.labels == ANY_CLASS))[pairs.truth]
    claimants, first = np.unique(pairs.found[~excuses_only], return_index=True)
    claimed = pairs.truth[~excuses_only][first]
    real = truth.is_object[claimed]
    objects, winners = np.unique(claimed[real], return_index=True)
    matched = np.full(len(found.scores), -1)
    matched[claimants[real][winners]] = objects
    false_alarms = matched < 0
    false_alarms[claimants[~real]] = False
    false_alarms[pairs.found[excuses_only]] = False
    return matched, false_alarms


def match_coco(found: Found, truth: Truth, pairs: Pairs, class_count: int) -> tuple[Bits, Bits]:
    """Per detection, the COCO bits in which it is a hit, and those in which it is a false alarm.

    Best first, each detection takes the free object that it overlaps most, or else something that doesn't
    count and so excuses it. That is sequential within a frame and class, so all of those step together.
    """
    groups = found.frames * class_count + found.labels
    scored = _rank_in_run(groups) < COCO_MAX_DETECTIONS
    order = np.lexsort((-pairs.truth, -pairs.overlaps, pairs.found))  # pycocotools keeps the last of equals.
    order = order[scored[pairs.found[order]]]
    reached = np.searchsorted(COCO_IOUS, pairs.overlaps[order], side="right")
    ious = (((1 << reached) - 1) * _EVERY_SIZE).astype(np.uint64)
    counting = truth.sizes[pairs.truth[order]]
    # Each pair is offered twice: where its truth counts and, after the detection's other pairs, where not.
    founds, truths = np.tile(pairs.found[order], 2), np.tile(pairs.truth[order], 2)
    offers = np.concatenate([ious & counting, ious & ~counting])
    sequence = np.argsort(founds, kind="stable")
    steps = _rank_in_run(groups[founds[sequence]])

    hits, settled = np.zeros((2, len(groups)), np.uint64)
    taken = np.zeros(len(truth.labels), np.uint64)
    for step in np.split(sequence[np.argsort(steps, kind="stable")], np.cumsum(np.bincount(steps))):
        who, what = founds[step], truths[step]
        won = offers[step] & ~settled[who] & ~taken[what]
        settled[who] |= won
        hits[who] |= won & truth.sizes[what]
        taken[what] |= won * truth.is_object[what]  # An ignored region is never used up.
    return hits, (~settled & _size_bits(_areas(found.boxes))) * scored


def _overlaps(found: Boxes, truth: Boxes, is_crowd: Flags) -> NDArray[np.float64]:
    """IoU row by row; for a crowd, the share of the detection that lies inside it."""
    inner = np.maximum(found[:, :2], truth[:, :2]).astype(np.float64)
    sides = np.maximum(np.minimum(found[:, 2:], truth[:, 2:]) - inner, 0)
    shared, own = sides[:, 0] * sides[:, 1], _areas(found)
    return shared / np.maximum(np.where(is_crowd, own, own + _areas(truth) - shared), 1e-12)


def _areas(boxes: Boxes) -> NDArray[np.float64]:
    return (boxes[:, 2].astype(np.float64) - boxes[:, 0]) * (boxes[:, 3].astype(np.float64) - boxes[:, 1])


def _size_bits(areas: NDArray[np.float64]) -> Bits:
    bits = np.zeros(len(areas), np.uint64)
    for size, (low, high) in COCO_SIZES.items():
        bits |= ((areas >= low) & (areas <= high)) * (coco_bit(size, 0) * np.uint64(_EVERY_IOU))
    return bits


def _rank_in_run(values: Indices) -> Indices:
    """For sorted values, how many equal ones come before each."""
    positions = np.arange(len(values))
    return positions - np.maximum.accumulate(positions * (np.diff(values, prepend=-1) != 0))


def _frames_of(per_frame: Sequence[NDArray[Any]]) -> Indices:
    return np.repeat(np.arange(len(per_frame)), np.array([len(rows) for rows in per_frame], np.int64))


def _join(arrays: Sequence[NDArray[Any]], dtype: Any) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, dtype), *arrays], dtype=dtype, casting="unsafe")


def _join_boxes(arrays: Sequence[Boxes]) -> Boxes:
    return np.concatenate([np.zeros((0, 4), np.float32), *arrays], dtype=np.float32)
