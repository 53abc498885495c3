"""From a bundle or a run on disk to a Predictor, on the back end that was asked for and no other."""

import os
from pathlib import Path

from godiff_edge.errors import UserError, require_extra, suggestion
from godiff_edge.files import RUN_FILE
from godiff_edge.outputs import workspace_of
from godiff_edge.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Manifest, check_probe, read_bundle
from godiff_edge.runtime.onnx_backend import OnnxBackend
from godiff_edge.runtime.predictor import Backend, Predictor

# Each spelling, and the back end that it means for a bundle and for a run.
_BACKENDS: dict[str, tuple[str | None, str | None]] = {
    "onnxruntime-cpu": ("onnxruntime-cpu", None),
    "onnxruntime-cuda": ("onnxruntime-cuda", None),
    "tensorrt": ("tensorrt", None),
    "torch-cpu": (None, "torch-cpu"),
    "torch-cuda": (None, "torch-cuda"),
    "cpu": ("onnxruntime-cpu", "torch-cpu"),
    "cuda": ("onnxruntime-cuda", "torch-cuda"),
    "gpu": ("onnxruntime-cuda", "torch-cuda"),
    "onnxruntime": ("onnxruntime-cpu", None),
    "onnx": ("onnxruntime-cpu", None),
    "trt": ("tensorrt", None),
    "torch": (None, "torch-cpu"),
}


def load(path: str | os.PathLike[str], backend: str | None = None) -> Predictor:
    """Load a bundle or a run. By default a bundle runs on its target's back end, and a run on the CPU."""
    folder = Path(path)
    if backend is not None and backend not in _BACKENDS:
        raise UserError(f"There is no back end '{backend}'. {suggestion(backend, _BACKENDS)}")
    if not folder.exists():
        raise UserError(f"{folder} does not exist. Give a folder that train or export wrote.")
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give the whole folder that train or export wrote.")
    is_run, only_for_runs = (folder / RUN_FILE).exists(), backend and not _BACKENDS[backend][0]
    if (folder / MANIFEST_FILE).exists() and not (is_run and only_for_runs):
        return _load_bundle(folder, backend)
    if is_run:
        return _load_run(folder, backend or "torch-cpu")
    if workspace_of(folder).exists():
        raise UserError(f"{folder} is not finished. Wait for the command that writes it, or repeat that.")
    raise UserError(
        f"{folder} is neither a finished bundle nor a finished run: it has no {MANIFEST_FILE} or {RUN_FILE}."
    )


def _load_bundle(folder: Path, asked: str | None) -> Predictor:
    manifest = read_bundle(folder)
    if (folder / RUN_FILE).exists() and manifest.inputs["run"].encode() not in (
        folder / RUN_FILE
    ).read_bytes():
        raise UserError(
            f"{folder} holds a run, and a bundle of other weights. Export the run again, "
            "or pass --backend torch-cpu for the run itself."
        )
    name = manifest.backend if asked is None else _BACKENDS[asked][0]
    if name is None:
        raise UserError(
            f"{folder} is a bundle, and {asked} runs only runs. Try --backend {manifest.backend}."
        )
    # Another back end computes the graph's rounding in floats: the accuracy carries over, the speed doesn't.
    is_native = manifest.precision == "fp32" or name in (manifest.backend, "tensorrt")
    is_native |= (manifest.precision, name) == ("fp16", "onnxruntime-cuda")
    return Predictor(
        _open_backend(folder, manifest, name),
        manifest.classes,
        manifest.input_size,
        batch=manifest.batch,
        threshold=manifest.threshold,
        precision=manifest.precision if is_native else f"{manifest.precision} (emulated)",
        source_domain=manifest.source_domain,
        category_ids=manifest.category_ids,
        model_hash=manifest.files[MODEL_FILE],
    )


def _open_backend(folder: Path, manifest: Manifest, name: str) -> Backend:
    for_cpu = manifest.backend == "onnxruntime-cpu"
    if for_cpu and name != manifest.backend and (name == "tensorrt" or manifest.precision == "int8"):
        target = "tensorrt-fp16 or tensorrt-int8" if name == "tensorrt" else "cuda-fp16"
        raise UserError(
            f"{folder} was exported for {manifest.target}, in a form that does not suit {name}. "
            f"Export the run with --target {target}."
        )
    if name == "tensorrt":
        from godiff_edge.runtime.tensorrt_backend import TensorRTBackend

        return TensorRTBackend(folder, manifest)  # Checks the probe itself, before it caches an engine.
    backend = OnnxBackend(folder / MODEL_FILE, name.removeprefix("onnxruntime-"), integer_kernels=for_cpu)
    check_probe(backend, folder, manifest)
    return backend


def _load_run(folder: Path, asked: str) -> Predictor:
    name = _BACKENDS[asked][1]
    if name is None:
        raise UserError(
            f"{folder} is a run, and {asked} runs only bundles. Export it, or pass --backend torch-cpu."
        )
    require_extra("train", f"Loading the run {folder}, unlike a bundle,")
    from godiff_edge.models.run import load_run
    from godiff_edge.models.torch_backend import torch_predictor

    return torch_predictor(*load_run(folder), device=name.removeprefix("torch-"))
