"""Bringing the class names of the models and of the data into line, or refusing to score."""

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from godiff_edge.data.finder import fold
from godiff_edge.data.records import Dataset
from godiff_edge.errors import UserError, suggestion

logger = logging.getLogger(__name__)

LEFT_OUT = ""
# Only for suggestions. Whether two data sets mean the same by them is for the user to say.
_RELATED = [
    {"person", "pedestrian", "people", "person_sitting"},
    {"motor", "motorcycle", "motorbike"},
    {"bike", "bicycle"},
    {"rider", "cyclist"},
    {"car", "van", "vehicle"},
    {"train", "tram"},
]


class ClassNames:
    """One name for each class: the user's map is applied to both sides, and letter case is ignored."""

    def __init__(
        self, datasets: Iterable[Dataset], models: Sequence[Sequence[str]], mapping: Mapping[str, str | None]
    ) -> None:
        in_data = list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
        known = [*in_data, *(name for classes in models for name in classes)]
        self._spellings = {fold(name): name for name in reversed(known)}
        for old in mapping:
            if fold(old) not in self._spellings:
                raise UserError(
                    f"The class map names '{old}', which neither the data nor the model has. "
                    f"{suggestion(old, set(known))}"
                )
        self._mapping = {fold(old): new or LEFT_OUT for old, new in mapping.items()}
        # Every domain gets all of the data's classes: a rider found where there is none is a false alarm.
        self.classes = tuple(name for name in dict.fromkeys(self.rename(in_data)) if name != LEFT_OUT)

    def rename(self, names: Iterable[str]) -> tuple[str, ...]:
        mapped = (self._mapping.get(fold(name), name) for name in names)
        return tuple(self._spellings.setdefault(fold(name), name) for name in mapped)

    def relabel(self, dataset: Dataset) -> Dataset:
        if dataset.classes == self.classes == self.rename(dataset.classes) or not dataset.classes:
            return dataset
        return dataset.relabelled(self.rename(dataset.classes), self.classes)

    def check(self, model: str, own_classes: Sequence[str], relabelled: Iterable[Dataset]) -> list[str]:
        """Refuse labelled classes that the model cannot name. Returns notes on what else differs."""
        own = set(self.rename(own_classes)) - {LEFT_OUT}
        labels = {label for dataset in relabelled for label in dataset.labelled}
        labelled = [self.classes[label] for label in sorted(labels)]
        unknown, spare = [name for name in labelled if name not in own], sorted(own - set(labelled))
        if refused := [name for name in unknown if fold(self._mapping.get(fold(name), "")) != fold(name)]:
            # YOLO labels without their list of names have numbers, which follow the order of that list.
            numbered = {str(number): name for number, name in enumerate(own_classes)}
            guesses = {name: numbered.get(name) or _guess(name, spare) for name in refused}
            options = " ".join(f"--map {shlex.quote(f'{old}={new}')}" for old, new in guesses.items())
            raise UserError(
                f"The data has boxes of {_listed(refused)}, which {model} does not know. "
                f"It knows {_listed(own_classes)}.\nSay what is meant, for example: {options}\n"
                "OLD=NEW renames a class, OLD= leaves it out, and OLD=OLD scores it as missed."
            )
        notes = [f"{model} cannot find {_listed(unknown)}: scored as AP 0, as asked."] if unknown else []
        if self.classes and (unscored := sorted(own - set(self.classes))):
            notes.append(f"The data does not label {_listed(unscored)}, so those detections are not scored.")
        if self._mapping:
            changes = ", ".join(
                f"{old} to {new}" if new else f"{old} left out" for old, new in self._mapping.items()
            )
            notes.append(f"Class map: {changes}.")
        return notes


def in_model_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """The set as a model is checked on it: in the model's spelling, and without classes that it lacks."""
    spelling = {fold(name): name for name in classes}
    names = [name if name in classes else spelling.get(fold(name), name) for name in dataset.classes]
    labelled = {names[label] for label in dataset.labelled}
    if labelled.isdisjoint(classes):
        raise UserError(f"{dataset.name} has no labelled object of the model's classes ({_listed(classes)}).")
    if unknown := sorted(labelled - set(classes)):
        logger.warning(
            "The model has no class for %s of %s, which is left out.", _listed(unknown), dataset.name
        )
    return dataset.relabelled(names, tuple(name for name in dict.fromkeys(names) if name in classes))


def _guess(name: str, spare: Sequence[str]) -> str:
    related = [other for other in spare if any({fold(name), fold(other)} <= names for names in _RELATED)]
    return next(iter(related or get_close_matches(name, spare, cutoff=0.75)), LEFT_OUT)


def _listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
