"""Finding the files that annotations name, although another system may have spelled the names."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from godiff_edge.data.images import IMAGE_SUFFIXES
from godiff_edge.errors import UserError

MAX_DEPTH = 32
_ENTRIES_TO_TRY = 1000
_SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN")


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
        names = os.listdir(folder)  # noqa: PTH208 (A Path each costs too much at 100,000 images.)
        return sorted(name for name in names if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
    except (OSError, ValueError):  # The last is for a name with a zero byte.
        return []


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `root` with its `names_in`. Links are followed, but not round in a circle."""
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        if (real := folder.resolve()) in above:
            continue
        if len(above) > MAX_DEPTH:
            raise UserError(f"{root} has folders more than {MAX_DEPTH} deep, the limit for a data set.")
        names = names_in(folder)
        yield folder, names
        with os.scandir(folder) as entries:
            folders = {entry.name for entry in entries if entry.is_dir()}
        pending += [(folder / name, (*above, real)) for name in reversed(names) if name in folders]


def descend(folder: Path, *steps: str) -> Path:
    """`folder / step / ...`, with each step spelled as it is on disk."""
    for step in steps:
        if step and not os.path.lexists(folder / step):
            step = _respell(folder, step)
        folder = folder.parent if step == ".." else folder / step
    return folder


def _respell(folder: Path, step: str) -> str:
    """Most guesses at a folder's name fail, and the folder may hold 100,000 images, so give up early."""
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in islice(entries, _ENTRIES_TO_TRY):
            if fold(entry.name) == fold(step):
                return entry.name
    return step


class ImageFinder:
    """Looks for images in some folders, in their order, listing each folder once."""

    def __init__(self, folders: Iterable[Path]) -> None:
        folders = list(dict.fromkeys(folders))
        self._folders = [folder for folder in folders if os.path.isdir(folder)] or folders[:1]  # noqa: PTH112
        self.used: set[Path] = set()  # The folders in which images were found.
        self._places: dict[str, list[Path]] = {}  # For the folder part of a name.
        self._entries = cache(lambda folder: _by_spelling(names_in(folder), fold, str))
        self._images = cache(lambda folder: set(filter(is_image, names_in(folder))))
        self._respelled = cache(
            lambda folder: _by_spelling(
                sorted(self._images(folder)), lambda name: fold(stem(name)), stem, fold
            )
        )

    def find(self, name: str) -> Path | None:
        """`name` may lack its suffix, have backslashes, or be a path on the machine that labelled it."""
        parent, _, name = name.replace("\\", "/").rpartition("/")
        if parent not in self._places:
            self._places[parent] = self._places_for(parent)
        for place in self._places[parent]:
            found: str | None = name
            if name not in self._images(place):
                found = self._respelled(place).get(name) or self._respelled(place).get(fold(name))
            if found:
                self.used.add(place)
                self._places[parent] = [place]  # So that a namesake elsewhere never replaces a missing image.
                return place / found
        return None

    def expected(self, name: str) -> Path:
        """Where an image that was not found should have been."""
        parent, _, name = name.replace("\\", "/").rpartition("/")
        return next(filter(self._images, self._places.get(parent, ())), self._folders[0] / parent) / name

    def _places_for(self, parent: str) -> list[Path]:
        steps = [step for step in parent.split("/") if step not in ("", ".")][-MAX_DEPTH:]
        places = [Path(parent)] if Path(parent).is_absolute() else []
        for start in range(len(steps) + 1):
            places += filter(None, (self._follow(folder, steps[start:]) for folder in self._folders))
        return places

    def _follow(self, folder: Path, steps: list[str]) -> Path | None:
        for step in steps:
            entries = self._entries(folder)
            if step == "..":
                folder = folder.parent
            elif name := entries.get(step) or entries.get(fold(step)):
                folder /= name
            elif step.startswith(".") and os.path.isdir(folder / step):  # noqa: PTH112
                folder /= step
            else:
                return None
        return folder


def _by_spelling(names: list[str], *spellings: Callable[[str], str]) -> dict[str, str]:
    """Each name under each of its spellings. The later, more exact spelling wins."""
    return {spell(name): name for spell in spellings for name in names}
