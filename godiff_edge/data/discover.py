"""Which data sets a path holds, and which of them a command means."""

from dataclasses import replace
from pathlib import Path

from godiff_edge.data.coco import read_coco
from godiff_edge.data.records import Dataset
from godiff_edge.errors import UserError

_SPLITS = {"train": ("train", None), "val": ("val", "test", None), "test": ("test", "val", None)}


def find_datasets(path: Path) -> list[Dataset]:
    """Every set and split under `path`."""
    path = Path(path).absolute()
    files = [path] if path.is_file() else sorted(path.rglob("annotations.json"))
    found = []
    for file in files:
        if any(step.startswith(".") for step in file.relative_to(path).parts):
            continue
        split = file.parent.name if file.parent.name in _SPLITS else None
        domain = file.parent.parent.name if split else file.parent.name
        name = f"{domain}/{split}" if split else domain
        found.append(replace(read_coco(file), name=name, split=split, weather=domain))
    if not found:
        raise UserError(f"{path} holds no data set.")
    return found


def open_dataset(path: Path, role: str) -> Dataset:
    """The one set that `path` means for "train", "val" or "test"."""
    return _choose(find_datasets(path), role)


def open_domains(root: Path) -> dict[str, Dataset]:
    """The split to score of each weather domain."""
    found = find_datasets(root)
    domains = dict.fromkeys(dataset.domain for dataset in found)
    return {domain: _choose([d for d in found if d.domain == domain], "test") for domain in domains}


def _choose(found: list[Dataset], role: str) -> Dataset:
    return next((d for split in _SPLITS[role] for d in found if d.split == split), found[0])
