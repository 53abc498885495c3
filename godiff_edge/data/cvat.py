"""CVAT's XML, for images and for video, from a task or from a whole project."""

import math
import re
from collections.abc import Iterator
from functools import partial
from html import unescape
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from godiff_edge.data.annotation_files import MAX_XML_BYTES, as_utf8, is_true, read_bytes, read_xml, xml_lines
from godiff_edge.data.collector import CROWD, DIFFICULT, OBJECT, Collector, bounds
from godiff_edge.data.finder import ImageFinder, descend
from godiff_edge.data.images import MAX_PIXELS
from godiff_edge.data.masks import encode_patch
from godiff_edge.data.naming import split_of, weather_of_attributes
from godiff_edge.data.records import Dataset
from godiff_edge.data.source import Source, head, whole_set_files

_SHAPES = ("box", "polygon", "ellipse", "mask")  # Points, lines and skeletons enclose nothing.


def sources(folder: Path, names: list[str]) -> Iterator[Source]:
    for path in (folder / name for name in whole_set_files(names, ".xml")):
        tag = re.search(rb"<(annotations?)[\s>]", head(path))
        # A damaged file must be reported, not passed over, so its usual name counts as well.
        if not (tag[1] == b"annotations" if tag else path.name == "annotations.xml"):
            continue
        subsets = set(
            re.findall(rb'<image\s[^>]*?subset="([^"]+)"', as_utf8(read_bytes(path, MAX_XML_BYTES)))
        )
        if len(subsets) < 2:
            yield Source("cvat", path, partial(read_cvat, path))
            continue
        for subset in sorted(unescape(subset.decode(errors="replace")) for subset in subsets):
            yield Source(
                "cvat", folder / "images" / subset, partial(read_cvat, path, subset), split_of(subset)
            )


def read_cvat(path: Path, subset: str | None = None) -> Dataset:
    root = read_xml(path, MAX_XML_BYTES)
    collector = Collector(lambda file: xml_lines(file, *_SHAPES))
    places = {shape: place for place, shape in enumerate(e for e in root.iter() if e.tag in _SHAPES)}
    finders: dict[str, ImageFinder] = {}
    for image in root.findall("image") or _video_frames(root):
        own = image.get("subset", "")
        if subset not in (None, own):
            continue
        if own not in finders:
            inside = [("images", own), ("images", path.stem), ("images",), (own,), ("",)]
            finders[own] = ImageFinder(descend(base, *steps) for base in path.parents[:2] for steps in inside)
        size = [
            float(side) if side.isdecimal() else 0
            for side in (image.get("width", ""), image.get("height", ""))
        ]
        frame = collector.add_frame(finders[own], image.get("name", ""), path, size)
        tags = {name: value for tag in image.findall("tag") for name, value in _attributes(tag).items()}
        frame.weather = weather_of_attributes(tags.get("weather"), tags.get("timeofday"))
        for shape in (shape for shape in image if shape.tag in _SHAPES):
            flags = {name for name, value in _attributes(shape).items() if is_true(value)}
            kind = CROWD if flags & {"crowd", "iscrowd"} else DIFFICULT if "difficult" in flags else OBJECT
            try:
                box, mask = _outline(shape, frame.size)
                collector.add_object(shape.attrib["label"], box, places[shape], kind, mask)
            except (KeyError, ValueError, OverflowError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                message = f"a <{shape.tag}> in {frame.path.name} can't be read: {cause}."
                collector.reject(frame, collector.problem_at(path, places[shape], message))
    declared = [name for label in root.iterfind("meta/*/labels/label") if (name := _class_of(label))]
    return collector.finish("cvat", [path.parent], declared)


def _class_of(label: Element) -> str | None:
    return (
        label.findtext("name")
        if label.findtext("type", "any") in ("any", "rectangle", "bbox", *_SHAPES)
        else None
    )


def _attributes(element: Element) -> dict[str, str]:
    return {
        re.sub(r"[\W_]", "", e.get("name", "").lower()): e.text or "" for e in element.findall("attribute")
    }


def _video_frames(root: Element) -> list[Element]:
    """The tracks of a video, regrouped as the <image> elements of an export for images."""
    size = {side: root.findtext(f"meta//original_size/{side}", "") for side in ("width", "height")}
    start, stop = (root.findtext(f"meta/*/{end}_frame", "") for end in ("start", "stop"))
    step = re.search(r"step=([1-9]\d*)", root.findtext("meta/*/frame_filter", ""))
    known = start.isdecimal() and stop.isdecimal() and int(stop) < 10_000_000
    listed = range(int(start), int(stop) + 1, int(step[1]) if step else 1) if known else ()
    shapes: dict[str, list[Element]] = {f"{number:06}": [] for number in listed}
    for track in root.findall("track"):
        for shape in track:
            if shape.tag in _SHAPES and not is_true(shape.get("outside")):
                shape.attrib = track.attrib | shape.attrib
                shapes.setdefault(shape.get("frame", "").zfill(6), []).append(shape)
    images = [Element("image", size, name=f"frame_{number}") for number in sorted(shapes)]
    for image, number in zip(images, sorted(shapes), strict=True):
        image.extend(shapes[number])
    return images


def _outline(shape: Element, size: tuple[int, int] | None) -> tuple[tuple[float, ...], Any]:
    """A shape's upright box, and its mask if it has one."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.tag == "polygon":
        points = [float(value) for value in re.split("[,;]", shape.attrib["points"])]
        return bounds(points), [points]
    if shape.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        runs = [int(run) for run in shape.attrib["rle"].split(",")]  # Row by row, background first.
        if not size or min(left, top) < 0 or sum(runs) != width * height or width * height > MAX_PIXELS:
            raise ValueError("its runs and its size don't fit each other or the image")
        patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        return (left, top, left + width, top + height), encode_patch(patch, left, top, *size)
    angle = math.radians(float(shape.get("rotation", 0)))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    else:
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        x, y, rx, ry = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        dx, dy = rx * cos + ry * sin, rx * sin + ry * cos
    return (x - dx, y - dy, x + dx, y + dy), None
