"""BDD100K's Scalabel JSON: a list of frames in one file, or the 2018 release's file per image."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from godiff_edge.data.annotation_files import MAX_BYTES_PER_IMAGE, BrokenFile, json_lines, read_json
from godiff_edge.data.collector import CROWD, OBJECT, Collector
from godiff_edge.data.finder import ImageFinder, descend, names_in
from godiff_edge.data.naming import split_of, weather_of_attributes
from godiff_edge.data.records import Dataset
from godiff_edge.data.source import Source, first_like, head, with_suffix

# BDD100K's own evaluation treats these as regions to ignore for a class.
_IGNORED_AS = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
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
    category: str | None = None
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
    names = with_suffix(names, ".json")
    if example := first_like(folder, names, _ONE_IMAGE):
        yield Source("bdd100k", folder, partial(read_scalabel, folder), example=example)
        return
    for name in names:
        if re.match(_MANY_IMAGES, head(folder / name)):
            yield Source("bdd100k", folder / name, partial(read_scalabel, folder / name))


def read_scalabel(path: Path) -> Dataset:
    """`path` is a file of frames, or a folder with a file per image."""
    collector = Collector(lambda file: json_lines(file, _entries(read_json(file, list[_Entries] | _Entries))))
    finder = ImageFinder(_image_folders(path))
    if path.is_file():
        content = read_json(path, list[_Frame] | _Project)
        _add(collector, finder, path, content if isinstance(content, list) else content.frames)
    for name in with_suffix(names_in(path), ".json"):
        try:
            _add(collector, finder, path / name, [read_json(path / name, _Frame, MAX_BYTES_PER_IMAGE)])
        except BrokenFile as error:
            collector.reject(collector.add_frame(finder, Path(name).stem, path / name), error.problem)
    return collector.finish("bdd100k", [path.parent if path.is_file() else path])


def _add(collector: Collector, finder: ImageFinder, file: Path, entries: list[_Frame]) -> None:
    place = 0
    entries.reverse()
    while entries:  # Each is let go once it is taken over, which halves the peak of memory.
        entry = entries.pop()
        name = f"{entry.video}/{entry.name}" if entry.video else entry.name
        frame = collector.add_frame(finder, name, file, entry.size and (entry.size.width, entry.size.height))
        if tags := entry.attributes:
            frame.weather = weather_of_attributes(tags.weather, tags.timeofday)
        for label in entry.labels or [label for moment in entry.frames for label in moment.objects]:
            box, flags, category = label.box2d, label.attributes, label.category
            if box and category:  # Lanes and drivable areas have no box.
                crowd = category in _IGNORED_AS or (flags and (flags.crowd or flags.ignored))
                corners = box.x1, box.y1, box.x2 + 1, box.y2 + 1  # Scalabel includes the last pixel.
                collector.add_object(
                    _IGNORED_AS.get(category, category), corners, place, CROWD if crowd else OBJECT
                )
            elif box:
                collector.reject(
                    frame, collector.problem_at(file, place, f"a box in {name} has no category.")
                )
            place += 1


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
