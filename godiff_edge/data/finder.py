"""Finding the files that annotations name, although another system may have spelled the names."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from godiff_edge.data.images import IMAGE_SUFFIXES


def fold(name: str) -> str:
    """Windows ignores letter case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def names_in(folder: Path) -> list[str]:
    """What a folder holds, less hidden entries such as macOS's `._` twins. Nothing if it isn't a folder."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith(".") and name != "__MACOSX")  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def descend(folder: Path, *steps: str) -> Path:
    """`folder / step / ...`, with each step spelled as it is on disk."""
    for step in steps:
        if not os.path.lexists(folder / step):
            step = next((name for name in names_in(folder) if fold(name) == fold(step)), step)
        folder = folder.parent if step == ".." else folder / step
    return folder


class ImageFinder:
    """Looks for images in some folders, in their order, listing each folder once."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._places: dict[str, list[Path]] = {}
        self._listings: dict[Path, dict[str, str]] = {}

    def find(self, name: str) -> Path | None:
        """`name` may lack its suffix, have backslashes, or be a path on the machine that labelled it."""
        parent, _, name = name.replace("\\", "/").rpartition("/")
        if parent not in self._places:
            self._places[parent] = self._places_for(parent)
        for place in self._places[parent]:
            listing = self._listing(place)
            if found := listing.get(name) or listing.get(fold(name)):
                return place / found
        return None

    def expected(self, name: str) -> Path:
        """Where an image that was not found should have been."""
        return next((f for f in self._folders if self._listing(f)), self._folders[0]) / name.replace(
            "\\", "/"
        )

    def _places_for(self, parent: str) -> list[Path]:
        steps = [step for step in parent.split("/") if step not in ("", ".")]
        tails = [steps[start:] for start in range(len(steps) + 1)]
        places = [descend(folder, *tail) for tail in tails for folder in self._folders]
        if Path(parent).is_absolute():
            places.insert(0, Path(parent))
        return [place for place in dict.fromkeys(places) if place.is_dir()]

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            names = [name for name in names_in(folder) if is_image(name)]
            listing = self._listings[folder] = {}
            for spell in (lambda name: fold(stem(name)), stem, fold, str):  # The more exact, the later.
                listing.update(zip(map(spell, names), names, strict=True))
        return self._listings[folder]
