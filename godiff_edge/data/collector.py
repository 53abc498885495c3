"""What all readers share: they list frames and objects here, and get a checked Dataset back."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.annotation_files import lines_with
from godiff_edge.data.finder import ImageFinder, fold
from godiff_edge.data.images import image_size
from godiff_edge.data.records import ANY_CLASS, NOTHING_IGNORED, Boxes, Dataset, Ignored, Problem, Sample
from godiff_edge.errors import UserError

OBJECT, DIFFICULT, CROWD = range(3)
Column = Any  # A list that grows object by object, or an array that a reader made at once.
_NAMELESS = "unnamed"
_UNBOUNDED = 1 << 31
_SLACK = 1.01  # Pixels. Tools disagree on whether counting starts at 0 or at 1.


@dataclass(slots=True)
class Frame:
    path: Path
    file: Path  # Where its objects are written down.
    size: tuple[int, int] | None = None
    source: str | None = None
    weather: str | None = None
    fault: str | None = None


@dataclass
class Objects:
    """One entry per object in each column, so that a million of them are checked at once."""

    frames: Column = field(default_factory=list)
    corners: Column = field(default_factory=list)  # x1, y1, x2, y2 of one box after another.
    names: list[str | None] = field(default_factory=list)  # None stands for any class.
    kinds: Column = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    places: Column = field(default_factory=list)  # Its line, or its index in what `lines_of` gives.
    areas: Column | None = None


class Collector:
    """`lines_of(file)` gives the line of each object in a file. It is slow, and only problems need it."""

    def __init__(self, lines_of: Callable[[Path], Sequence[int]] | None = None) -> None:
        self.frames: list[Frame] = []
        self.objects = Objects()
        self.problems: list[Problem] = []
        self._finders: set[ImageFinder] = set()
        self._missing: list[Frame] = []
        self._lines_of = cache(lines_of) if lines_of else None

    def add_frame(self, finder: ImageFinder, name: str, file: Path, size: Any = None) -> Frame:
        """List a frame, whether or not its image is there. A `size` with a zero or a gap says nothing."""
        path = finder.find(name)
        self._finders.add(finder)
        known = size and 0 < (size[0] or 0) < _UNBOUNDED and 0 < (size[1] or 0) < _UNBOUNDED
        frame = Frame(
            path or finder.expected(name), file, (round(size[0]), round(size[1])) if known else None
        )
        self.frames.append(frame)
        if path is None:
            frame.fault = "missing"
            self._missing.append(frame)
        return frame

    def add_object(
        self, name: str | None, box: Sequence[float], place: int, kind: int = OBJECT, mask: Any = None
    ) -> None:
        """Add an object to the latest frame."""
        objects = self.objects
        objects.frames.append(len(self.frames) - 1)
        objects.corners += box
        objects.names.append(name)
        objects.kinds.append(kind)
        objects.masks.append(mask)
        objects.places.append(place)

    def measure(self, frame: Frame) -> tuple[int, int] | None:
        """Take a frame's size from its image."""
        if not frame.fault:
            try:
                frame.size = image_size(frame.path)
            except UserError as error:
                self.reject(frame, Problem.from_error(frame.path, error))
        return frame.size

    def reject(self, frame: Frame, problem: Problem) -> None:
        """Mark a frame as unusable. It stays in the set, so that nothing is scored without it."""
        self.problems.append(problem)
        frame.fault = frame.fault or str(problem)

    def problem_at(self, file: Path, place: int, message: str) -> Problem:
        return Problem(file, message, self._lines_of(file)[place] if self._lines_of else int(place))

    def finish(
        self, format: str, folders: Iterable[Path], classes: Iterable[str] = (), **more: Any
    ) -> Dataset:
        """`classes` are those that the files declare. Any others follow them, in alphabetical order."""
        self._report_missing()
        objects = self.objects
        names, label_of = self._classes(classes)
        labels = np.fromiter(map(label_of.get, objects.names), np.int64, len(objects.names))
        frames, kinds = np.asarray(objects.frames, np.int64), np.asarray(objects.kinds, np.int8)
        boxes, usable = self._checked_boxes(frames)

        rows, spans = self._by_frame(frames, usable & (kinds == OBJECT))
        other_rows, other_spans = self._by_frame(frames, usable & (kinds != OBJECT))
        plain_boxes, plain_labels = boxes.take(rows, axis=0), labels[rows]
        other = boxes[other_rows], labels[other_rows], kinds[other_rows] == CROWD
        masks = tuple(objects.masks[row] for row in rows.tolist()) if any(objects.masks) else None
        areas = None
        if objects.areas is not None:
            stated = np.array(objects.areas, np.float32)[rows]
            areas = np.where(stated > 0, stated, box_areas(plain_boxes))

        samples = tuple(
            Sample(
                frame.path,
                frame.size,
                plain_boxes[span],
                plain_labels[span],
                Ignored(*(column[rest] for column in other)) if rest.stop > rest.start else NOTHING_IGNORED,
                None if areas is None else areas[span],
                None if masks is None else masks[span],
                frame.source,
                frame.weather,
                frame.fault,
            )
            for frame, span, rest in zip(self.frames, spans, other_spans, strict=True)
        )
        parents = {frame.path.parent for frame in self._missing}.union(*(f.used for f in self._finders))
        root = Path(os.path.commonpath(parents)) if parents else None
        folders = tuple(dict.fromkeys([*folders, *sorted(parents)]))
        return Dataset(
            "", format, names, samples, folders, problems=tuple(self.problems), image_root=root, **more
        )

    def _classes(self, declared: Iterable[str]) -> tuple[tuple[str, ...], dict[str | None, int]]:
        """The classes, and the label of each name as it is written. A stray `Car ` among cars is a car."""
        declared = dict.fromkeys(declared)
        spelling: dict[str, str] = {name: name for name in declared}
        if set(self.objects.names) - {None, *declared}:
            usual = {fold(name): name for name in declared}
            for name, _ in Counter(self.objects.names).most_common():
                if name is not None and name not in declared:
                    spelling[name] = usual.setdefault(fold(name.strip()), name.strip() or _NAMELESS)
        for name in [name for name in spelling if spelling[name] != name]:
            row = self.objects.names.index(name)
            file, place = self.frames[self.objects.frames[row]].file, self.objects.places[row]
            self.problems.append(
                self.problem_at(file, place, f"the class {name!r} is read as {spelling[name]!r}.")
            )
        names = (*declared, *sorted(set(spelling.values()) - set(declared)))
        label_of = {name: label for label, name in enumerate(names)}
        return names, {None: ANY_CLASS} | {name: label_of[usual] for name, usual in spelling.items()}

    def _report_missing(self) -> None:
        for file, group in groupby(self._missing, lambda frame: frame.file):
            frames = list(group)
            for frame, line in zip(frames, lines_with(file, [f.path.name for f in frames]), strict=True):
                problem = Problem(file, f"the image {frame.path.name} is missing.", line)
                self.problems.append(problem)
                frame.fault = str(problem)

    def _checked_boxes(self, frames: NDArray[np.int64]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """The boxes, cut to their frames, and which of them still have an area."""
        with np.errstate(over="ignore"):
            stated = np.asarray(self.objects.corners, np.float32).reshape(-1, 4)
        self._measure_suspects(frames, stated)
        sizes = np.array([(frame.size or (_UNBOUNDED, _UNBOUNDED)) * 2 for frame in self.frames], np.float32)
        boxes = np.minimum(np.maximum(stated, 0), sizes.reshape(-1, 4).take(frames, axis=0))
        usable = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        usable[np.flatnonzero(np.isinf(stated)) // 4] = False
        faulty = ~usable
        faulty[np.flatnonzero(np.abs(boxes - stated) > _SLACK) // 4] = True
        for row in np.flatnonzero(faulty).tolist():
            x1, y1, x2, y2 = stated[row].tolist()
            if usable[row]:
                verdict = "reaches outside the frame, and is cut to it"
            else:
                verdict = (
                    "lies outside the frame" if x2 > x1 and y2 > y1 else "has no area"
                ) + ", and is dropped"
            frame = self.frames[frames[row]]
            message = f"the box ({x1:g}, {y1:g}, {x2:g}, {y2:g}) in {frame.path.name} {verdict}."
            self.problems.append(self.problem_at(frame.file, self.objects.places[row], message))
        return boxes, usable

    def _measure_suspects(self, frames: NDArray[np.int64], boxes: Boxes) -> None:
        """Opening every image of unstated size is slow, so open those whose boxes overhang the first."""
        unsized = np.array([not frame.size and not frame.fault for frame in self.frames], np.bool_)
        usual = next(
            filter(None, (self.measure(self.frames[index]) for index in np.flatnonzero(unsized))), None
        )
        if usual is None:
            return
        for row in np.flatnonzero(unsized[frames] & (boxes[:, 2:] > np.add(usual, _SLACK)).any(axis=1)):
            frame = self.frames[frames[row]]
            size = frame.size or self.measure(frame)
            if size and not frame.fault and (boxes[row, :2] >= size).any():
                message = (
                    f"a box lies outside {frame.path.name}, which is {size[0]}x{size[1]}. Was it resized?"
                )
                self.reject(frame, self.problem_at(frame.file, self.objects.places[row], message))

    def _by_frame(
        self, frames: NDArray[np.int64], chosen: NDArray[np.bool_]
    ) -> tuple[NDArray[Any], list[slice]]:
        """The chosen rows in the order of their frames, and each frame's span among them."""
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(frames[rows], kind="stable")]
        ends = np.searchsorted(frames[rows], np.arange(len(self.frames) + 1)).tolist()
        return rows, list(map(slice, ends, ends[1:]))


def box_areas(boxes: Boxes) -> NDArray[np.float32]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def bounds(points: Sequence[float]) -> tuple[float, float, float, float]:
    """The box around x1, y1, x2, y2, ..."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
