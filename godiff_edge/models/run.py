"""A run on disk: run.json and the weights."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save

from godiff_edge.files import (
    RUN_FILE,
    Description,
    atomic,
    check_hashes,
    hash_file,
    read_description,
    write_description,
)
from godiff_edge.models.detector import Detector
from godiff_edge.models.families import build_detector
from godiff_edge.models.specs import ModelSpec

WEIGHTS_FILE = "weights.safetensors"
FRAMES_FOLDER = "frames"  # A few source frames, on which an export without data checks itself.


class RunInfo(Description):
    format: str = "godiff-edge run"
    version: int = 1
    model: ModelSpec
    classes: tuple[str, ...]
    category_ids: tuple[int | str, ...] | None = None
    source_domain: str | None = None
    threshold: float = 0.3  # The score with the best F1 on the validation data, where there was any.
    seed: int = 0
    recipe: dict[str, Any] = {}  # As resolved, with every default.
    inputs: dict[str, str] = {}  # The hashes of the data sets.
    versions: dict[str, str] = {}
    results: dict[str, float] = {}
    architecture: dict[str, Any] = {}
    files: dict[str, str] = {}  # Name to hash.


def save_run(folder: Path, detector: Detector, info: RunInfo) -> RunInfo:
    # Copies, since safetensors refuses tied and channels-last tensors.
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in detector.state_dict().items()}
    with atomic(folder / WEIGHTS_FILE) as scratch:
        scratch.write_bytes(save(weights))
    stored = [folder / WEIGHTS_FILE, *sorted((folder / FRAMES_FOLDER).glob("[!.]*.jpg"))]
    files = {path.relative_to(folder).as_posix(): hash_file(path) for path in stored}
    info = info.model_copy(update={"files": files, "architecture": detector.architecture()})
    write_description(folder / RUN_FILE, info)
    return info


def load_run(folder: Path) -> tuple[Detector, RunInfo]:
    """The detector, on the CPU and in evaluation mode. Runs no stored code and downloads nothing."""
    info = read_description(folder / RUN_FILE, RunInfo)
    check_hashes(folder, info.files)
    detector = build_detector(info.model, info.classes, info.architecture)
    detector.load_state_dict(load_file(folder / WEIGHTS_FILE))
    return detector.eval(), info
