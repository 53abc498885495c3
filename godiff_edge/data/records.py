"""The plain values that every stage passes around.

Boxes are float32 [n, 4]: x1, y1, x2, y2 in the pixels of the image as a viewer shows it.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]  # [height, width, 3], RGB
Boxes = NDArray[np.float32]
Labels = NDArray[np.int64]  # 0..C-1

ANY_CLASS = -1


@dataclass(frozen=True, slots=True, eq=False)
class Ignored:
    """Regions that count neither as objects nor as background, in training and in scoring."""

    boxes: Boxes
    labels: Labels  # ANY_CLASS where the region excuses every class, like KITTI's DontCare.
    crowd: NDArray[np.bool_]  # A crowd excuses whatever lies inside it; otherwise it is one difficult object.


NOTHING_IGNORED = Ignored(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, np.bool_))


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One labelled image. The pixels stay on disk."""

    path: Path
    size: tuple[int, int] | None  # Width and height, where the annotations state them.
    boxes: Boxes
    labels: Labels
    ignored: Ignored = NOTHING_IGNORED
    areas: NDArray[np.float32] | None = None  # COCO's own areas, which decide its size classes.
    masks: tuple[Any, ...] | None = None  # Per box: COCO polygons, a COCO RLE, or None.
    source: str | None = None  # Of a generated image: the `Dataset.key` of the frame that it was made from.
    weather: str | None = None  # The weather domain that the frame's own attributes put it in.
    fault: str | None = None  # Why the frame can't be used: its image is missing or its labels are broken.


def readable(name: str) -> str:
    """A file name that is not UTF-8, with escapes for its odd bytes. Any other stays as it is."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong in a data set."""

    file: Path
    message: str
    line: int | None = None

    def __post_init__(self) -> None:
        """Problems go into JSON, which can't hold the names that a zip from Windows may unpack to."""
        object.__setattr__(self, "file", Path(readable(str(self.file))))
        object.__setattr__(self, "message", readable(self.message))

    @classmethod
    def from_error(cls, file: Path, error: Exception) -> "Problem":
        """From an error whose message starts with the file's name."""
        return cls(file, str(error).removeprefix(str(file)).lstrip(": "))

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    format: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...] = field(repr=False)
    folders: tuple[Path, ...] = ()  # What belongs to the set, so that no command writes there.
    category_ids: tuple[int | str, ...] | None = None  # Per class, where the format has ids of its own.
    problems: tuple[Problem, ...] = field(default=(), repr=False)
    split: str | None = None  # "train", "val", "test" or "trainval", where the files' names say so.
    weather: str | None = None  # The weather domain, where folder names or attributes give one.
    image_root: Path | None = None  # The deepest folder that holds all the images.
    synthetic: bool = False  # Drawn scenes, which show only that the pipeline works.
    generated_from: str | None = None  # Of a generated set: the `fingerprint` of its source set.

    @property
    def domain(self) -> str:
        """The name that `bench` gives this set and its other splits."""
        return self.weather or self.name.removesuffix(f"/{self.split}")

    @property
    def labelled(self) -> set[int]:
        """The labels of the classes that have an object."""
        return {label for sample in self.samples for label in sample.labels.tolist()}

    def key(self, sample: Sample) -> str:
        """The frame's name within the set, wherever the set lies."""
        if self.image_root is None:
            return sample.path.name
        return str(sample.path).removeprefix(f"{self.image_root}{os.sep}").replace(os.sep, "/")

    def fingerprint(self) -> str:
        """A hash of the classes, the labels, and each image's name and length in bytes."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for sample in self.samples:
            length = sample.path.stat().st_size if sample.path.is_file() else None
            digest.update(repr((self.key(sample), length, sample.size, sample.source, sample.masks)).encode())
            ignored = sample.ignored
            for array in (sample.boxes, sample.labels, ignored.boxes, ignored.labels, ignored.crowd):
                digest.update(array.tobytes())
        return digest.hexdigest()

    def relabelled(self, names: Sequence[str], classes: tuple[str, ...]) -> "Dataset":
        """With each class under its new name in `names`. Those that are not among `classes` are dropped."""
        dropped = len(classes)
        # The last entry is where ANY_CLASS, as an index, lands.
        table = np.array(
            [classes.index(name) if name in classes else dropped for name in names] + [ANY_CLASS]
        )

        def relabel(sample: Sample) -> Sample:
            labels, ignored = table[sample.labels], sample.ignored
            if len(ignored.labels):
                kept = table[ignored.labels] != dropped
                ignored = Ignored(ignored.boxes[kept], table[ignored.labels][kept], ignored.crowd[kept])
            kept = labels != dropped
            return replace(
                sample,
                boxes=sample.boxes[kept],
                labels=labels[kept],
                ignored=ignored,
                areas=None if sample.areas is None else sample.areas[kept],
                masks=sample.masks and tuple(compress(sample.masks, kept)),
            )

        return replace(self, classes=classes, samples=tuple(map(relabel, self.samples)), category_ids=None)


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """What a detector found in one image, best first."""

    boxes: Boxes
    scores: NDArray[np.float32]  # 0..1
    class_indices: Labels
    classes: tuple[str, ...] = field(repr=False)
    masks: NDArray[np.float32] | None = None  # [n, side, side] probabilities, each stretched over its box.

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.class_indices]

    def __len__(self) -> int:
        return len(self.scores)
