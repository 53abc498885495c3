"""What is benched: each model on each back end, and those of earlier reports, under distinct names."""

import json
import logging
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np

from godiff_edge.bench.frames import PathLike, as_paths
from godiff_edge.bench.machine import peak_memory_mb
from godiff_edge.bench.report import ModelResult, is_report, read_report
from godiff_edge.errors import UserError
from godiff_edge.loading import load
from godiff_edge.runtime.predictor import Predictor

logger = logging.getLogger(__name__)

Models = PathLike | Sequence[PathLike] | Mapping[str, PathLike | Predictor]

_RUNTIMES = ("onnxruntime", "tensorrt", "torch")


@dataclass
class Subject:
    name: str
    predictor: Predictor
    path: str | None = None
    load_s: float | None = None
    peak_memory_mb: float | None = None


def open_subjects(models: Models, backends: Sequence[str]) -> list[Subject | ModelResult]:
    """Load everything now, so that a wrong second model is not found after an hour with the first."""
    if isinstance(models, Mapping):
        named = list(models.items())
    else:
        paths = as_paths(models)
        named = list(zip(_short_names(paths), paths, strict=True))
    subjects: list[Subject | ModelResult] = []
    for name, model in named:
        if isinstance(model, Predictor):
            subjects.append(Subject(name, model))
        elif is_report(Path(model)):
            subjects += earlier_results(Path(model), name)
        else:
            for backend in dict.fromkeys(backends or [""]):
                subject = _load(name, Path(model), backend or None)
                if len(set(backends)) > 1:
                    subject.name += f" ({subject.predictor.backend.name})"
                subjects.append(subject)
    if not subjects:
        raise UserError("There is nothing to bench. Give a bundle, a run or an earlier report.")
    seen: Counter[str] = Counter()
    for named_subject in subjects:
        seen[named_subject.name] += 1
        if seen[named_subject.name] > 1:
            named_subject.name += f" #{seen[named_subject.name]}"
    return subjects


def earlier_results(path: Path, label: str) -> list[ModelResult]:
    """The models that a report measured itself, without its baseline; all, if it only compared others."""
    models = read_report(path).models
    return [
        model.model_copy(update={"name": f"{model.name} ({label})", "from_report": str(path)})
        for model in [model for model in models if model.from_report is None] or models
    ]


def _short_names(paths: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart: runs/edge beside bundles/edge."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - A link keeps its own name.
    parts = [(path.parent if path.name == "report.json" else path).parts for path in whole]
    names = []
    for own in parts:
        length = 1
        while any(other != own and other[-length:] == own[-length:] for other in parts):
            length += 1
        names.append("/".join(own[-length:]))
    return names


def _load(name: str, path: Path, backend: str | None) -> Subject:
    """Load time and memory are those of a fresh process. This one is that until it imports a runtime."""
    is_fresh = not any(runtime in sys.modules for runtime in _RUNTIMES)
    predictor, seconds, megabytes = _load_and_measure(path, backend)
    # A first load on TensorRT builds the engine, which no later start has to do.
    if is_fresh and predictor.backend.name != "tensorrt":
        return Subject(name, predictor, str(path), seconds, megabytes)
    command = [sys.executable, "-m", __name__, str(path.absolute()), predictor.backend.name]
    # -m imports from the working directory, so that must be ours and not the user's.
    child = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        logger.warning(
            "The load time and memory of %s are left out. A second process failed: %s", name, cause
        )
        return Subject(name, predictor, str(path))
    return Subject(name, predictor, str(path), *json.loads(child.stdout.splitlines()[-1]))


def _load_and_measure(path: Path, backend: str | None) -> tuple[Predictor, float, float | None]:
    """Up to the first result. Shapes are fixed, so later frames need no more memory than that one."""
    start = perf_counter()
    predictor = load(path, backend)
    width, height = predictor.input_size
    predictor(np.zeros((height, width, 3), np.uint8))
    return predictor, perf_counter() - start, peak_memory_mb()


if __name__ == "__main__":
    print(json.dumps(_load_and_measure(Path(sys.argv[1]), sys.argv[2])[1:]))
