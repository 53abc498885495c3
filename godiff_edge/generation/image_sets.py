"""Sets of images to compare, which need no labels."""

from collections.abc import Iterable
from pathlib import Path

from godiff_edge.data.finder import is_image, walk
from godiff_edge.errors import UserError
from godiff_edge.files import read_description
from godiff_edge.generation.records import GENERATION_FILE, GenerationInfo


def image_sets(folders: Iterable[Path]) -> dict[str, list[Path]]:
    """Per folder, the images at any depth. What `generate` wrote is a set per domain."""
    sets = {}
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder.")
        parts = [folder]
        if (folder / GENERATION_FILE).exists():
            parts = [
                folder / name for name in read_description(folder / GENERATION_FILE, GenerationInfo).domains
            ]
        for part in parts:
            sets[str(part)] = sorted(
                inner / name for inner, names in walk(part) for name in names if is_image(name)
            )
            if len(sets[str(part)]) < 2:
                raise UserError(f"CMMD compares distributions, and {part} holds fewer than two images.")
    return sets
