"""A data set that has been recognised but not read yet, and what the formats share to recognise theirs."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from godiff_edge.data.annotation_files import as_utf8, read_lines
from godiff_edge.data.finder import descend, fold, is_image, names_in, stem
from godiff_edge.data.records import Dataset

HEAD_BYTES = 1 << 16
_FILES_TO_TRY = 20  # Of a folder with a file per image. Some are empty, and some may be broken.


@dataclass(frozen=True)
class Source:
    format: str
    path: Path  # What a user points at to get this set alone.
    read: Callable[[], Dataset]
    split: str | None = None  # Where the files state it. Otherwise the path's names decide.
    named_by: Path | None = None  # The file that joins it to its sibling splits, wherever they lie.
    example: Path | None = None  # One label file, which stands for its folder where formats share that.
    claims: tuple[Path, ...] = ()  # Label folders that are no sets of their own beside this one.


def head(path: Path) -> bytes:
    """The start of a file, which is enough to tell its format."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return as_utf8(file.read(HEAD_BYTES)).lstrip()


def with_suffix(names: Sequence[str], *suffixes: str) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]


def whole_set_files(names: Sequence[str], suffix: str) -> list[str]:
    """Among hundreds of files, which are then one per image, only a telling name is worth opening."""
    names = with_suffix(names, suffix)
    return [name for name in names if len(names) < 200 or re.search("(?i)annotation|instances", name)]


def first_like(folder: Path, names: Sequence[str], pattern: bytes) -> Path | None:
    """One of the files whose start matches `pattern`, from a sample spread over all of them."""
    sample = islice(names, 0, None, max(1, len(names) // _FILES_TO_TRY))
    return next((folder / name for name in sample if re.search(pattern, head(folder / name))), None)


def image_folders(labels: Path) -> list[Path]:
    """Where the images of a folder with one label file per image may be."""
    usual = ["JPEGImages", "images", "image_2", "image", "img", "imgs"]
    twins = [
        descend(folder.parent, name, *labels.relative_to(folder).parts)
        for folder in [labels, *labels.parents[:2]]
        if folder == labels or re.match("label|ann|xml", fold(folder.name))
        for name in usual
    ]
    return [labels, *twins, descend(labels, "images"), labels.parent]


def listed_sources(
    format: str, folder: Path, names: Sequence[str], labels: Path, read: Callable[[Path, Path], Dataset]
) -> Iterator[Source]:
    """A set for each list in an ImageSets folder, but for those that only regroup the others."""
    lists = {fold(stem(name)): folder / name for name in with_suffix(names, ".txt")}
    if "train" in lists and "val" in lists:
        lists.pop("trainval", None)
    for name, path in lists.items():
        start = head(path)
        per_class = "_" in name and re.match(rb"\S+[ \t]+(-1|0|1)\s", start + b"\n")
        if start and not per_class:
            yield Source(format, path, partial(read, labels, path), claims=(labels,))


def label_files(labels: Path, suffix: str, frame_list: Path | None) -> list[tuple[str, Path]]:
    """Each frame's name and label file: those of a split's list, present or not, or else the folder's."""
    present = with_suffix(names_in(labels), suffix)
    if frame_list is None:
        return [(stem(name), labels / name) for name in present]
    spelled = {spell(stem(name)): name for spell in (fold, str) for name in present}
    frames = [line.replace("\\", "/") for _, line in read_lines(frame_list)]
    frames = [stem(name) if is_image(name) or name.lower().endswith(suffix) else name for name in frames]
    return [(name, labels / (spelled.get(name) or spelled.get(fold(name), name + suffix))) for name in frames]
