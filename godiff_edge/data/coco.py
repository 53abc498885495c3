"""COCO JSON, which is also the format of everything that godiff-edge writes."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from godiff_edge.data.annotation_files import BrokenFile, json_lines, read_json
from godiff_edge.data.coco_writer import write_coco
from godiff_edge.data.collector import CROWD, DIFFICULT, OBJECT, Collector, Column, Objects, bounds
from godiff_edge.data.finder import ImageFinder, descend
from godiff_edge.data.naming import spellings_of, split_of, weather_of_attributes
from godiff_edge.data.records import Dataset
from godiff_edge.data.source import HEAD_BYTES, Source, head, image_folders, whole_set_files

__all__ = ["read_coco", "sources", "write_coco"]

Id = int | float | str

_LOOKS_LIKE_COCO = (
    rb'(?s)\{(?=.*"(images|annotations|categories)"\s*:\s*\[)'
    rb'(?=.*"(file_name|category_id|categories)")(?!.*"box2d")'
)
_USUAL_NAMES = r"(?i)(_?annotations(\.coco)?|instances_\w+)\.json"
_OTHER_TASKS = r"captions_|person_keypoints_|panoptic_|stuff_|image_info_"  # They come with COCO itself.


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None
    source: Any = None
    weather: Any = None
    timeofday: Any = None
    attributes: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    segmentation: Any = None
    iscrowd: bool | None = False
    ignore: bool | None = False
    difficult: bool | None = False
    any_class: bool = False


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]
    info: Any = None


class _Entries(msgspec.Struct):
    annotations: list[msgspec.Raw]


def sources(folder: Path, names: list[str]) -> Iterator[Source]:
    for name in whole_set_files(names, ".json"):
        if re.match(_OTHER_TASKS, name) and len(names) > 1:
            continue
        start = head(folder / name)
        # A damaged file must be reported, not passed over, so its usual names count as well.
        usual_name = re.fullmatch(_USUAL_NAMES, name) and not re.search(rb'"(box2d|timeofday)"', start)
        if usual_name or (re.match(_LOOKS_LIKE_COCO, start) and not _only_classes(folder / name, start)):
            yield Source("coco", folder / name, partial(read_coco, folder / name))


def _only_classes(path: Path, start: bytes) -> bool:
    """As in the notes.json of Label Studio's YOLO export."""
    return path.stat().st_size <= HEAD_BYTES and not re.search(rb'"(images|annotations)"\s*:', start)


def read_coco(path: Path) -> Dataset:
    path = path.absolute()
    file: _File = read_json(path, _File)
    collector = Collector(lambda path: json_lines(path, read_json(path, _Entries).annotations))
    finder = ImageFinder(_image_folders(path))
    for image in file.images:
        frame = collector.add_frame(finder, image.file_name, path, (image.width, image.height))
        frame.source = image.source if isinstance(image.source, str) else None
        if image.weather or image.timeofday or image.attributes:
            frame.weather = _weather(image)
    frame_of = _by_id(path, "images", [image.id for image in file.images], range(len(file.images)))
    names = [str(category.name).strip() for category in file.categories]
    if "" in names:
        raise BrokenFile(path, f"the category {file.categories[names.index('')].id!r} has no name.")
    name_of = _by_id(path, "categories", [category.id for category in file.categories], names)

    collector.objects = _objects(path, file.annotations, frame_of, name_of, collector)
    ids = _class_ids(file, names)
    info = file.info if isinstance(file.info, dict) else {}
    marks = {"synthetic": info.get("synthetic") is True, "generated_from": info.get("generated_from")}
    del file  # Its memory serves for the samples.
    return collector.finish("coco", [path.parent], ids, category_ids=tuple(ids.values()), **marks)


def _objects(
    path: Path,
    entries: list[_Annotation],
    frame_of: dict[Id, int],
    name_of: dict[Id, str],
    collector: Collector,
) -> Objects:
    places = np.arange(len(entries))
    try:
        return _columns(entries, places, frame_of, name_of)
    except (KeyError, TypeError, ValueError):  # Only a faulty file is worth going through entry by entry.
        for place, entry in enumerate(entries):
            if message := _mend(entry, frame_of, name_of):
                places[place], problem = -1, collector.problem_at(path, place, message)
                if entry.image_id in frame_of:
                    collector.reject(collector.frames[frame_of[entry.image_id]], problem)
                else:
                    collector.problems.append(problem)
    places = places[places >= 0]
    return _columns([entries[place] for place in places], places, frame_of, name_of)


def _columns(entries: list[Any], places: Column, frame_of: dict[Id, int], name_of: dict[Id, str]) -> Objects:
    boxes = [entry.bbox for entry in entries]
    if set(map(len, boxes)) - {4}:
        raise ValueError
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes))
    corners[2::4] += corners[0::4]
    corners[3::4] += corners[1::4]
    names: list[str | None] = [name_of[entry.category_id] for entry in entries]
    kinds = np.full(len(entries), OBJECT)
    for row in [row for row, e in enumerate(entries) if e.iscrowd or e.ignore or e.difficult]:
        kinds[row] = CROWD if entries[row].iscrowd and not entries[row].difficult else DIFFICULT
        names[row] = None if entries[row].any_class else names[row]
    frames = [frame_of[entry.image_id] for entry in entries]
    masks = [(mask or None) if (mask := entry.segmentation) != [[]] else None for entry in entries]
    return Objects(frames, corners, names, kinds, masks, places, [entry.area for entry in entries])


def _image_folders(path: Path) -> list[Path]:
    """annotations/instances_val2017.json goes with val2017/, images/val2017/, images/ and so on."""
    words = re.split(r"(?<=[_.-])", path.stem)
    subsets = ["".join(words[start:]) for start in range(len(words))] + [words[0].strip("_.-")]
    inside = [*([subset] for subset in subsets), *(["images", subset] for subset in subsets)]
    inside += [[], ["images"], ["data"], ["JPEGImages"], ["img"], ["imgs"]]
    for split in spellings_of(split_of(path.stem)):  # The last two are BDD100K and Cityscapes, converted.
        inside += [
            [split],
            [split, "images"],
            ["images", split],
            ["images", "100k", split],
            ["leftImg8bit", split],
        ]
    return [
        descend(base, *steps) for base in (path.parent, path.parent.parent) for steps in inside
    ] + image_folders(path.parent)


def _weather(image: _Image) -> str | None:
    nested = image.attributes if isinstance(image.attributes, dict) else {}
    tags = image.weather or nested.get("weather"), image.timeofday or nested.get("timeofday")
    return weather_of_attributes(*(tag if isinstance(tag, str) else None for tag in tags))


def _by_id(path: Path, what: str, ids: list[Any], values: Any) -> dict[Id, Any]:
    found = dict(zip(ids, values, strict=True))
    if len(found) < len(ids):
        twice = Counter(ids).most_common(1)[0][0]
        raise BrokenFile(path, f"two {what} have the id {twice!r}, so annotations can't tell them apart.")
    return {str(id): value for id, value in found.items()} | found


def _mend(entry: _Annotation, frame_of: dict[Id, int], name_of: dict[Id, str]) -> str | None:
    """Match 7 to "7", and take a missing box from the polygons. Otherwise say what is wrong."""
    for field, known in (("image_id", frame_of), ("category_id", name_of)):
        if (id := getattr(entry, field)) not in known:
            if str(id) not in known:
                return f"an annotation has the {field} {id!r}, which the file does not list."
            setattr(entry, field, str(id))
    try:
        entry.bbox = entry.bbox or _polygons_box(entry.segmentation)
    except (TypeError, ValueError):
        return f"an annotation of image {entry.image_id!r} has neither a bbox nor polygons."
    return None if len(entry.bbox) == 4 else f"the bbox {list(entry.bbox)} is not [x, y, width, height]."


def _polygons_box(polygons: Any) -> tuple[float, ...]:
    x1, y1, x2, y2 = bounds([float(value) for points in polygons for value in points])
    return x1, y1, x2 - x1, y2 - y1


def _class_ids(file: _File, names: list[str]) -> dict[str, Any]:
    """Roboflow lists the project itself as a category, the parent of all the others. That is no class."""
    first = file.categories[0] if file.categories else None
    is_project = (
        first is not None
        and first.supercategory == "none"
        and {category.supercategory == first.name for category in file.categories[1:]} == {True}
        and not any(str(entry.category_id) == str(first.id) for entry in file.annotations)
    )
    return {
        name: category.id for name, category in list(zip(names, file.categories, strict=True))[is_project:]
    }
