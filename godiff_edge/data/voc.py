"""Pascal VOC: an XML file per image, loose or in the devkit's layout, as in the Diverse Weather Dataset."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from godiff_edge.data.annotation_files import BrokenFile, is_true, read_xml, xml_lines
from godiff_edge.data.collector import DIFFICULT, OBJECT, Collector
from godiff_edge.data.finder import ImageFinder, descend, fold, stem
from godiff_edge.data.records import Dataset
from godiff_edge.data.source import (
    Source,
    first_like,
    image_folders,
    label_files,
    listed_sources,
    with_suffix,
)


def sources(folder: Path, names: list[str]) -> Iterator[Source]:
    if [fold(step) for step in folder.parts[-2:]] == ["imagesets", "main"]:
        if (labels := descend(folder.parents[1], "Annotations")).is_dir():
            yield from listed_sources("voc", folder, names, labels, read_voc)
    elif example := first_like(folder, with_suffix(names, ".xml"), rb"<annotation[\s>]"):
        yield Source("voc", folder, partial(read_voc, folder), example=example)


def read_voc(labels: Path, frame_list: Path | None = None) -> Dataset:
    collector = Collector(lambda file: xml_lines(file, "object"))
    finder = ImageFinder(image_folders(labels))
    for name, file in label_files(labels, ".xml", frame_list):
        try:
            root = read_xml(file)
            if root.tag != "annotation":
                raise BrokenFile(file, f"the outermost element is <{root.tag}>, not VOC's <annotation>.")
        except BrokenFile as error:
            collector.reject(collector.add_frame(finder, name, file), error.problem)
            continue
        # <filename> goes stale when files are renamed, so the label file's own name comes first.
        stated = (root.findtext("filename") or "").strip()
        use_stated = stated and (stem(stated) == name or not finder.find(name)) and finder.find(stated)
        frame = collector.add_frame(finder, stated if use_stated else name, file, _size(root))
        for place, element in enumerate(root.iter("object")):
            try:
                class_name, box = _object(element)
            except ValueError as error:
                collector.reject(frame, collector.problem_at(file, place, f"{error}."))
            else:
                kind = DIFFICULT if is_true(element.findtext("difficult")) else OBJECT
                collector.add_object(class_name, box, place, kind)
    return collector.finish("voc", [labels.parent if fold(labels.name) == "annotations" else labels])


def _size(root: Element) -> tuple[float, float] | None:
    try:
        return float(root.findtext("size/width", "")), float(root.findtext("size/height", ""))
    except ValueError:
        return None  # The image itself has a size.


def _object(element: Element) -> tuple[str, tuple[float, ...]]:
    name, box = element.findtext("name", "").strip(), element.find("bndbox")
    if not name or box is None:
        raise ValueError("an <object> needs a <name> and a <bndbox>")
    corners = [box.findtext(tag, "") for tag in ("xmin", "ymin", "xmax", "ymax")]
    try:
        x1, y1, x2, y2 = map(float, corners)
    except ValueError:
        raise ValueError(f"<xmin>, <ymin>, <xmax> and <ymax> must be numbers, not {corners}") from None
    return name, (x1 - 1, y1 - 1, x2, y2)  # VOC counts pixels from 1, and includes the last.
