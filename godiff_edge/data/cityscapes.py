"""Cityscapes polygons. Later polygons cover earlier ones, so a mask and its box are what stays in sight."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import msgspec
import numpy as np

from godiff_edge.data.annotation_files import MAX_BYTES_PER_IMAGE, BrokenFile, json_lines, read_json
from godiff_edge.data.collector import CROWD, DIFFICULT, OBJECT, Collector, bounds
from godiff_edge.data.finder import ImageFinder, walk
from godiff_edge.data.images import MAX_PIXELS
from godiff_edge.data.masks import encode_patch
from godiff_edge.data.naming import split_of
from godiff_edge.data.records import Dataset
from godiff_edge.data.source import Source, with_suffix

CLASSES = ("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")
_SUFFIX = "_polygons.json"


class _Object(msgspec.Struct):
    label: str
    polygon: list[tuple[float, float]]
    deleted: bool = False


class _File(msgspec.Struct):
    width: int = msgspec.field(name="imgWidth")
    height: int = msgspec.field(name="imgHeight")
    objects: list[_Object]


class _Entries(msgspec.Struct):
    objects: list[msgspec.Raw]


def sources(folder: Path, names: list[str]) -> Iterator[Source]:
    """A split is one set, although each of its cities has a folder."""
    if files := with_suffix(names, _SUFFIX):
        yield Source("cityscapes", folder, partial(read_cityscapes, folder), example=folder / files[0])
    elif split_of(folder.name) or folder.name.lower() == "gtfine":
        cities = tuple(folder / name for name in names if "." not in name and not split_of(name))
        if any(next(city.glob(f"*{_SUFFIX}"), None) for city in cities[:3]):
            yield Source("cityscapes", folder, partial(read_cityscapes, folder), claims=cities)


def read_cityscapes(labels: Path) -> Dataset:
    collector = Collector(lambda file: json_lines(file, read_json(file, _Entries).objects))
    for folder, names in walk(labels):
        # The two archives may be unpacked into one folder, or each into one of its own name.
        twins = [
            Path("leftImg8bit".join(str(folder).rsplit(kind, times)))
            for kind in ("gtFine", "gtCoarse")
            for times in (1, 2, -1)
        ]
        finder = ImageFinder([*twins, folder])
        for name in with_suffix(names, _SUFFIX):
            file, image = folder / name, name[: -len(_SUFFIX)].rpartition("_")[0] + "_leftImg8bit.png"
            image = image if finder.find(image) or not finder.find(image[:-4]) else image[:-4]
            try:
                content = read_json(file, _File, MAX_BYTES_PER_IMAGE)
                if min(content.width, content.height) < 1 or content.width * content.height > MAX_PIXELS:
                    raise BrokenFile(file, f"an image can't be {content.width}x{content.height}.")
            except BrokenFile as error:
                collector.reject(collector.add_frame(finder, image, file), error.problem)
            else:
                collector.add_frame(finder, image, file, (content.width, content.height))
                _add_objects(collector, content)
    top = next((folder.parent for folder in (labels, *labels.parents) if folder.name == "gtFine"), labels)
    return collector.finish("cityscapes", [top], CLASSES)


def _add_objects(collector: Collector, file: _File) -> None:
    size = file.width, file.height
    # A number plate is part of its car. Cityscapes' own tools don't paint it either.
    shapes = {
        place: np.array(entry.polygon).round().clip(-(1 << 15), 1 << 15).astype(np.int32)
        for place, entry in enumerate(file.objects)
        if entry.polygon and not entry.deleted and entry.label != "license plate"
    }
    names = {place: file.objects[place].label.removesuffix("group") for place in shapes}
    wanted = [place for place in shapes if names[place] in CLASSES]
    owner = np.zeros(size[::-1], np.int32)  # Per pixel, 1 + the place of the topmost polygon.
    for place, points in shapes.items():
        if wanted and place >= wanted[0]:  # The road and the sky come first, and cover no object.
            cv2.fillPoly(owner, [points], place + 1)
    for place in wanted:
        (left, top), (right, bottom) = shapes[place].min(0).clip(0), (shapes[place].max(0) + 1).clip(0)
        patch = owner[top:bottom, left:right] == place + 1
        if not patch.any():  # Wholly covered, so nobody could find it.
            collector.add_object(names[place], bounds(shapes[place].ravel().tolist()), place, DIFFICULT)
            continue
        x, y, width, height = cv2.boundingRect(patch.view(np.uint8))
        box = left + x, top + y, left + x + width, top + y + height
        kind = OBJECT if file.objects[place].label in CLASSES else CROWD
        collector.add_object(names[place], box, place, kind, encode_patch(patch, left, top, *size))
