"""BDD100K's Scalabel JSON: a list of frames in one file, or the 2018 release's file per image."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from godiff_edge.data.annotation_files import MAX_BYTES_PER_IMAGE, BrokenFile, json_lines, read_json
from godiff_edge.data.collector import CROWD, OBJECT, Collector, Objects
from godiff_edge.data.finder import ImageFinder, descend, names_in
from godiff_edge.data.naming import split_of, weather_of_attributes
from godiff_edge.data.protocol import BDD_CLASSES
from godiff_edge.data.records import Dataset
from godiff_edge.data.source import Source, first_like, head, whole_set_files, with_suffix

# BDD100K's own evaluation treats these as regions to ignore for a class.
_IGNORED_AS = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
_USUAL_NAMES = r"(det|bdd100k_labels_images)_(train|val)\.json"
_ONE_IMAGE = rb'(?s)\A\{(?=.*"frames"\s*:\s*\[)(?=.*"objects"\s*:\s*\[)'
_MANY_IMAGES = (
    rb'(?s)\A(?:\[|\{(?=.*"frames"\s*:\s*\[))(?=.*"name"\s*:)'
    rb'(?=.*"box2d"\s*:\s*\{|(?!.*"poly2d").*"timeofday")'  # Files of lanes have the tags too.
)


class _Box(msgspec.Struct, gc=False):
    x1: float
    y1: float
    x2: float
    y2: float


class _Flags(msgspec.Struct, gc=False):
    crowd: bool = False
    ignored: bool = False


class _Label(msgspec.Struct, gc=False):
    category: str
    box2d: _Box | None = None
    attributes: _Flags | None = None


class _Tags(msgspec.Struct, gc=False):
    weather: str | None = None
    timeofday: str | None = None


class _Size(msgspec.Struct, gc=False):
    width: float
    height: float


class _Moment(msgspec.Struct, gc=False):
    objects: list[_Label] = []


class _Frame(msgspec.Struct, gc=False):
    name: str
    video: str | None = msgspec.field(default=None, name="videoName")
    size: _Size | None = None
    attributes: _Tags | None = None
    labels: list[_Label] | None = None
    frames: list[_Moment] = []  # Where a file per image has its labels.


class _Project(msgspec.Struct):
    frames: list[_Frame]


class _Entries(msgspec.Struct):
    """Any level of the file, with its labels left as text."""

    labels: list[msgspec.Raw] | None = None
    objects: list[msgspec.Raw] = []
    frames: "list[_Entries]" = []  # Quoted whole: Python 3.10 leaves list["..."] unresolved.


def sources(folder: Path, names: list[str]) -> Iterator[Source]:
    if example := first_like(folder, with_suffix(names, ".json"), _ONE_IMAGE):
        yield Source("bdd100k", folder, partial(read_scalabel, folder), example=example)
        return
    for name in whole_set_files(names, ".json"):
        start = head(folder / name)
        # A damaged file must be reported, not passed over, so its usual names count as well.
        if re.match(_MANY_IMAGES, start) or (re.fullmatch(_USUAL_NAMES, name) and not start.startswith(b"{")):
            yield Source("bdd100k", folder / name, partial(read_scalabel, folder / name))


def read_scalabel(path: Path) -> Dataset:
    """`path` is a file of frames, or a folder with a file per image."""
    collector = Collector(lambda file: json_lines(file, _entries(read_json(file, list[_Entries] | _Entries))))
    finder = ImageFinder(_image_folders(path))
    labels: list[list[_Label]] = []  # Per frame.
    if path.is_file():
        content = read_json(path, list[_Frame] | _Project)
        labels = [
            _add_frame(collector, finder, path, entry)
            for entry in (content if isinstance(content, list) else content.frames)
        ]
    for file in (path / name for name in with_suffix(names_in(path), ".json")):
        try:
            labels.append(_add_frame(collector, finder, file, read_json(file, _Frame, MAX_BYTES_PER_IMAGE)))
        except BrokenFile as error:
            collector.reject(collector.add_frame(finder, file.stem, file), error.problem)
            labels.append([])
    collector.objects = _objects(labels, one_file=path.is_file())
    return collector.finish("bdd100k", [path.parent if path.is_file() else path])


def _add_frame(collector: Collector, finder: ImageFinder, file: Path, entry: _Frame) -> list[_Label]:
    name = f"{entry.video}/{entry.name}" if entry.video else entry.name
    frame = collector.add_frame(finder, name, file, entry.size and (entry.size.width, entry.size.height))
    if tags := entry.attributes:
        frame.weather = weather_of_attributes(tags.weather, tags.timeofday)
    return entry.labels or [label for moment in entry.frames for label in moment.objects]


def _objects(by_frame: list[list[_Label]], one_file: bool) -> Objects:
    labels: list[Any] = list(chain.from_iterable(by_frame))
    frames = np.repeat(np.arange(len(by_frame)), [len(group) for group in by_frame])
    rows = np.flatnonzero([label.box2d is not None for label in labels])  # Lanes and areas have no box.
    if len(rows) < len(labels):
        labels = [labels[row] for row in rows.tolist()]
    boxes = (msgspec.structs.astuple(label.box2d) for label in labels)
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(labels)).reshape(-1, 4)
    corners[:, 2:] += 1  # Scalabel includes the last pixel.
    # Among classes of the user's own, a trailer is a trailer.
    ignored_as = _IGNORED_AS if {label.category for label in labels} <= {*BDD_CLASSES, *_IGNORED_AS} else {}
    names: list[str | None] = [ignored_as.get(label.category, label.category) for label in labels]
    crowd = [
        label.category in ignored_as or bool((flags := label.attributes) and (flags.crowd or flags.ignored))
        for label in labels
    ]
    places = rows if one_file else rows - np.searchsorted(frames, frames[rows])
    return Objects(frames[rows], corners, names, np.where(crowd, CROWD, OBJECT), [], places)


def _entries(level: list[_Entries] | _Entries) -> Iterator[msgspec.Raw]:
    for entry in level if isinstance(level, list) else [level]:
        yield from entry.labels or entry.objects or _entries(entry.frames)


def _image_folders(path: Path) -> list[Path]:
    """labels/det_20/det_val.json goes with images/100k/val, also where the archives were unpacked apart."""
    folder = path.parent if path.is_file() else path
    split = split_of(path.name) or split_of(folder.name) or ""
    stores = [
        "images/100k",
        "images",
        "100k",
        "bdd100k/images/100k",
        "bdd100k_images_100k/100k",
        "images/track",
    ]
    stores += ["bdd100k_images_100k/bdd100k/images/100k", "bdd100k/bdd100k/images/100k", ""]
    bases = [folder, *folder.parents[:4]]
    by_split = (
        [descend(base, *store.split("/"), split) for base in bases for store in stores] if split else []
    )
    return [folder, *by_split, *(descend(base, "images") for base in bases[:3]), folder.parent]
