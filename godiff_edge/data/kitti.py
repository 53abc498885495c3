"""KITTI's object labels: a text file per image, with the class first and the box in fields 5 to 8."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from godiff_edge.data.annotation_files import BrokenFile, read_lines
from godiff_edge.data.collector import CROWD, Collector
from godiff_edge.data.finder import ImageFinder, descend, fold
from godiff_edge.data.records import Dataset, Problem
from godiff_edge.data.source import (
    Source,
    first_like,
    image_folders,
    label_files,
    listed_sources,
    with_suffix,
)

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_ROW = re.compile(
    rf"(\S+(?: [^-+.\d\s]\S*)*)((?:\s+{_NUMBER}){{14,15}})"
)  # A 15th number is a detector's score.
_LOOKS_LIKE_A_ROW = rb"(?m)^[ \t]*[^\d\s#+.-][^:\d\n]{0,99}\d{0,9}(?:[ \t]+[-+.\d][-+.,\deE]*){14,15}\s*$"


def sources(folder: Path, names: list[str]) -> Iterator[Source]:
    if fold(folder.name) == "imagesets":
        for base in (folder.parent, folder.parent / "object"):
            if (labels := descend(base, "training", "label_2")).is_dir():
                # test.txt numbers the frames of testing/, which have no labels.
                lists = [name for name in names if fold(name) != "test.txt"]
                yield from listed_sources("kitti", folder, lists, labels, read_kitti)
    elif example := first_like(folder, with_suffix(names, ".txt"), _LOOKS_LIKE_A_ROW):
        yield Source("kitti", folder, partial(read_kitti, folder), example=example)


def read_kitti(labels: Path, frame_list: Path | None = None) -> Dataset:
    collector = Collector()
    finder = ImageFinder(image_folders(labels))
    for name, file in label_files(labels, ".txt", frame_list):
        frame = collector.add_frame(finder, name, file)
        try:
            lines = read_lines(file)
        except BrokenFile as error:
            collector.reject(frame, error.problem)
            continue
        for line, text in lines:
            if not (row := _ROW.fullmatch(text)):
                collector.reject(
                    frame, Problem(file, f"a row needs a class and 14 numbers: {text!r:.80}", line)
                )
                continue
            box = [float(value) for value in row[2].split()[3:7]]
            if fold(row[1]) == "dontcare":
                collector.add_object(None, box, line, CROWD)
            else:
                collector.add_object(row[1], box, line)
    return collector.finish("kitti", [labels.parent if fold(labels.name).startswith("label") else labels])
