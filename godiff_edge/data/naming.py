"""What the names of folders, files and attributes say about a set's split and weather."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

SOURCE_DOMAIN = "daytime-sunny"
PAPER_DOMAINS = (SOURCE_DOMAIN, "night-sunny", "dusk-rainy", "night-rainy", "daytime-foggy")
OTHER_DOMAIN = "other"


def _meanings(**spellings: str) -> dict[str, str]:
    return {word: meaning for meaning, words in spellings.items() for word in [meaning, *words.split()]}


_SPLITS = _meanings(train="training", val="valid validation eval", test="testing", trainval="")
_TIMES = _meanings(daytime="day daylight", night="nighttime", dusk="dawn twilight evening sunset")
_SKIES = _meanings(
    sunny="clear", cloudy="overcast", rainy="rain raining", foggy="fog haze hazy mist misty", snowy="snow"
)
_INITIALS = dict(zip(["DS", "NS", "DR", "NR", "DF"], PAPER_DOMAINS, strict=True))
_FILLERS = "time weather partly and at set split data dataset images labels annotations annotation instances"
_FILLERS += " coco pascal voc yolo darknet"
_WORD = re.compile("|".join(sorted([*_SPLITS, *_TIMES, *_SKIES, *_FILLERS.split()], key=len, reverse=True)))

# Folders that belong to a format's layout, and so don't name a set.
_LAYOUT = re.compile(
    r"(ann(otation)?|label|image|img|xml)s?(_\d)?|jpegimages|imagesets|main|voc(20\d\d|devkit)"
    r"|gt(fine|coarse)\w*|det_20|10+k|object|obj_\w+_data",
    re.IGNORECASE,
)


def _known_words(name: str) -> list[str] | None:
    """`02_NightRainy-test2017` gives night, rainy, test. None if any part means something else."""
    letters = re.sub(r"^\d+|20\d\d|[\W_]", "", name.lower())
    if _WORD.sub("", letters) or name == "DAWN":  # A data set of fog, rain, snow and sand, by day.
        return None
    words = _WORD.findall(letters)
    mixed = any(len({kind[word] for word in words if word in kind}) > 1 for kind in (_TIMES, _SKIES))
    return None if mixed else words  # `day_and_night` names no one weather.


def split_of(name: str) -> str | None:
    """The split that a file's stem or a folder's name holds as a word, as in `instances_val2017`."""
    words = _known_words(name) or re.findall(r"[a-z]+", name.lower())
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else "trainval" if splits == {"train", "val"} else None


def spellings_of(split: str | None) -> list[str]:
    return [word for word, meaning in _SPLITS.items() if meaning == split]


def weather_of(names: Iterable[str]) -> str | None:
    """The domain that nested names spell, innermost first. `night` alone is clear, and `fog` is by day."""
    words = [word for name in names for word in _known_words(_INITIALS.get(name, name)) or ()]
    time = next((_TIMES[word] for word in words if word in _TIMES), None)
    sky = next((_SKIES[word] for word in words if word in _SKIES), None)
    return f"{time or 'daytime'}-{sky or 'sunny'}" if time or sky else None


@lru_cache(maxsize=256)
def weather_of_attributes(weather: str | None, time_of_day: str | None) -> str | None:
    """A frame's domain as the Diverse Weather Dataset draws it from BDD100K's tags."""
    tags = [tag for tag in (weather, time_of_day) if tag]
    if not tags:
        return None
    if not all(weather_of([tag]) for tag in tags):  # BDD100K's "undefined".
        return OTHER_DOMAIN
    domain = weather_of(tags)
    return {"daytime-cloudy": SOURCE_DOMAIN, "daytime-rainy": "dusk-rainy"}.get(domain or "", domain)


def home_of(folder: Path) -> Path:
    """The folder that names a set: the nearest that is neither a split nor part of a format's layout."""
    for home in (folder, *folder.parents):
        only_a_split = _known_words(home.name) and split_of(home.name) and not weather_of([home.name])
        if not only_a_split and not _LAYOUT.fullmatch(home.name):
            return home
    return folder


def describe(path: Path, root: Path) -> tuple[str, str | None, str | None]:
    """The name, split and weather of the set whose annotations are at `path`, found by searching `root`."""
    folder, stems = (path.parent, [path.stem]) if path.is_file() else (path, [])
    home = home_of(folder)
    inside = home != root and home.is_relative_to(root)
    top = root if inside else home
    names = [*stems, *reversed(folder.relative_to(top).parts)]
    # The outermost folder may be called anything, such as `speed_test`, so all of its name must fit.
    names += [top.name] if _known_words(_INITIALS.get(top.name, top.name)) else []
    split = next(filter(None, map(split_of, names)), None)
    # `night/clear` is at night, also where the search starts from `clear`.
    weather = weather_of([*names, top.parent.name] if weather_of([top.name]) else names)
    if weather or not inside:
        return weather or home.name, split, weather
    steps = [
        re.sub(rf"(?i)[\W_]+({'|'.join(_SPLITS)})\d*$", "", step) for step in home.relative_to(root).parts
    ]
    return "/".join(step for step in steps if step.lower() not in _SPLITS) or home.name, split, None
