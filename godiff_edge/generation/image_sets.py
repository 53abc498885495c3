"""Sets of images to compare, which need no labels."""

from collections.abc import Iterable
from pathlib import Path

from godiff_edge.data.coco import read_coco
from godiff_edge.data.finder import is_image, walk
from godiff_edge.errors import UserError
from godiff_edge.files import read_description
from godiff_edge.generation.records import GENERATION_FILE, LABELS_FILE, GenerationInfo


def image_sets(folders: Iterable[Path]) -> dict[str, list[Path]]:
    """Per folder, the images at any depth. What `generate` wrote is a set per domain."""
    sets: dict[str, list[Path]] = {}
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder.")
        if (folder / GENERATION_FILE).exists():
            domains = read_description(folder / GENERATION_FILE, GenerationInfo).domains
            sets |= {str(folder / name): _kept(folder / name) for name in domains}
        elif (folder.resolve().parent / GENERATION_FILE).exists() and (folder / LABELS_FILE).exists():
            sets[str(folder)] = _kept(folder)
        else:
            sets[str(folder)] = sorted(
                inner / name for inner, names in walk(folder) for name in names if is_image(name)
            )
    for name, paths in sets.items():
        if len(paths) < 2:
            raise UserError(f"CMMD compares distributions, and {name} holds fewer than two images.")
    return sets


def _kept(domain: Path) -> list[Path]:
    """What the filter discarded stays on disk, but is never trained on."""
    return sorted(sample.path for sample in read_coco(domain / LABELS_FILE).samples)
