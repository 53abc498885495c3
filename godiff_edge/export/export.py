"""Export: from a run to a bundle that has been checked against it."""

import logging
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from godiff_edge.data.classes import in_model_classes
from godiff_edge.data.records import Dataset
from godiff_edge.errors import UserError
from godiff_edge.export.frames import DOMAINS, frames_of_every_domain, kept_frames
from godiff_edge.export.gate import Gate
from godiff_edge.export.graph import OPSET
from godiff_edge.export.handoff import HANDOFF_ENTRIES, write_handoff
from godiff_edge.export.lowering import Trial, lower, try_graph
from godiff_edge.export.parity import Parity, batches_of
from godiff_edge.export.profile import Profile
from godiff_edge.export.tensorrt_rules import tensorrt_faults
from godiff_edge.export.tracing import trace
from godiff_edge.files import hash_file, write_description
from godiff_edge.models.detector import Detector
from godiff_edge.models.families import build_detector
from godiff_edge.models.run import WEIGHTS_FILE, RunInfo, load_run
from godiff_edge.models.torch_backend import torch_predictor
from godiff_edge.outputs import output_folder
from godiff_edge.progress import progress
from godiff_edge.runtime import bundle
from godiff_edge.runtime.bundle import Manifest, TensorSpec

logger = logging.getLogger(__name__)

_ENTRIES = (bundle.MODEL_FILE, bundle.PROBE_FOLDER, *HANDOFF_ENTRIES, bundle.MANIFEST_FILE)
_PARITY_FRAMES = 2  # Of each domain.
_FEWEST_TO_CALIBRATE = 4  # Of a run's own frames.
_FAINT_SCORE = 1e-3  # Under the prior from which training starts, and over what a dead detector gives.


def export(
    run: Path,
    profile: Profile,
    out: Path,
    *,
    data: Dataset | None = None,
    target: str | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Write the bundle, or raise UserError and write nothing. `target` is the profile's name, for the record.

    `data` is labelled source data. Without it, the run's own frames stand in, and no AP is measured.
    """
    run, out = Path(run), Path(out)
    with output_folder(out, _ENTRIES, overwrite=overwrite, inputs=data.folders if data else ()) as workspace:
        detector, info = load_run(run)
        kept = kept_frames(run, info)
        frames = _check_frames(data, kept, profile)
        detector, info, parity = _reference(detector, info, frames, kept)
        trial = _checked_graph(detector, info, profile, frames, parity, scored=data is not None)
        images = parity.busiest(profile.batch)
        probe = {bundle.INPUT_NAME: images, **trial.backend.run(images)}
        manifest = Manifest(
            target=target or f"{profile.backend}-{profile.precision}",
            backend=profile.backend,
            precision=profile.precision,
            family=info.model.family,
            classes=info.classes,
            category_ids=info.category_ids,
            source_domain=info.source_domain,
            threshold=info.threshold,
            min_score=info.model.min_score,
            input_size=info.model.input_size,
            batch=profile.batch,
            opset=OPSET,
            tensors={
                name: TensorSpec.model_validate({"shape": values.shape, "dtype": values.dtype.name})
                for name, values in probe.items()
            },
            float_layers=trial.float_layers,
            checks={
                "parity": {"frames": len(parity.images), **asdict(trial.agreement)},
                "gate": {domain: asdict(result) for domain, result in trial.domains.items()},
            },
            profile=profile.model_dump(mode="json"),
            inputs=export_inputs(info, data),
            versions={"godiff-edge": version("godiff-edge")}
            | {module.__name__: str(module.__version__) for module in (torch, onnx, onnxruntime)},
        )
        return _write(workspace, trial, manifest, probe)


def export_inputs(info: RunInfo, data: Dataset | None) -> dict[str, str]:
    return {"run": info.files[WEIGHTS_FILE]} | ({"data": data.fingerprint()} if data else {})


def _check_frames(data: Dataset | None, kept: Dataset, profile: Profile) -> Dataset:
    if data is None:
        if len(kept.samples) < (_FEWEST_TO_CALIBRATE if profile.precision == "int8" else 1):
            purpose = "calibrate INT8" if profile.precision == "int8" else "check the export"
            raise UserError(
                f"The run holds {len(kept.samples)} source frames, too few to {purpose} on. "
                "Pass --data with labelled source frames, such as the validation set."
            )
        return kept
    return in_model_classes(data, kept.classes)


def _reference(
    detector: Detector, info: RunInfo, frames: Dataset, kept: Dataset
) -> tuple[Detector, RunInfo, Parity]:
    """The detector to export, and what it finds in torch."""

    def parity_on(dataset: Dataset) -> Parity:
        chosen = frames_of_every_domain(dataset, _PARITY_FRAMES)
        return Parity.of(torch_predictor(detector, info), chosen, info.model.min_score)

    parity, clear_score = parity_on(frames), 2 * info.model.min_score
    # A run of a few steps scores nothing well over its cut-off, and two empty outputs would prove nothing.
    is_faint = parity.best_score < clear_score and info.model.min_score > _FAINT_SCORE
    if is_faint and frames is not kept and kept.samples:  # Or else it is the data that shows nothing.
        is_faint = parity_on(kept).best_score < clear_score
    if is_faint:
        logger.warning(
            f"This run is barely trained: no score reaches {clear_score:g}. So that there are detections to "
            f"check, the bundle keeps scores down to {_FAINT_SCORE:g}, not {info.model.min_score:g}."
        )
        spec, weights = info.model.model_copy(update={"min_score": _FAINT_SCORE}), detector.state_dict()
        info = info.model_copy(update={"model": spec})
        detector = build_detector(spec, info.classes, info.architecture)
        detector.load_state_dict(weights)
        parity = parity_on(frames)
    if not parity.best_score > 0:  # Nor is NaN.
        raise UserError(
            f"The run finds nothing in {len(parity.images)} frames of {frames.name}, so there are no "
            "detections to compare. Train it for longer, or pass --data with frames that show its classes."
        )
    return detector, info, parity


def _checked_graph(
    detector: Detector, info: RunInfo, profile: Profile, frames: Dataset, parity: Parity, scored: bool
) -> Trial:
    logger.info("Tracing the graph")
    graph = trace(detector, torch.from_numpy(parity.busiest(profile.batch)), profile.for_cpu)
    run = torch_predictor(detector, info, "cuda" if scored and torch.cuda.is_available() else "cpu")
    gate = Gate(run, frames, profile.gate) if scored else None
    # The FP32 graph is held to torch first and tightly, whatever the target: rounding would hide its faults.
    trial = try_graph(graph, "fp32", profile.batch, parity, gate if profile.precision == "fp32" else None)
    if trial.fault:
        raise UserError(f"The FP32 graph fails: {trial.fault}. Nothing was written.")
    _obey_tensorrt(trial, profile)
    if profile.precision != "fp32":
        del trial  # Its session holds another copy of the weights.
        logger.info("Lowering it to %s, and checking it", profile.precision)
        count = min(profile.calibration.frames, len(frames.samples))
        chosen = progress(frames_of_every_domain(frames, count), "Calibrating", total=count * len(DOMAINS))
        trial = lower(graph, profile, batches_of(replace(run, batch=profile.batch), chosen), parity, gate)
        _obey_tensorrt(trial, profile)
    return trial


def _obey_tensorrt(trial: Trial, profile: Profile) -> None:
    if profile.backend == "tensorrt" and (faults := tensorrt_faults(trial.graph)):
        shown = "".join(f"\n  {fault}" for fault in faults[:10])
        raise UserError(
            f"The graph breaks TensorRT's rules in {len(faults)} places, so nothing was written:{shown}\n"
            "Set a smaller batch, train with another backbone or smaller limits, or export to cuda-fp16."
        )


def _write(folder: Path, trial: Trial, manifest: Manifest, probe: dict[str, NDArray[Any]]) -> Manifest:
    model = trial.graph.model()
    # The file often travels alone.
    described = manifest.model_dump_json(include={"classes", "threshold", "input_size", "preprocessing"})
    onnx.helper.set_model_props(model, {"godiff-edge": described})
    onnx.checker.check_model(model)
    onnx.save(model, folder / bundle.MODEL_FILE)
    (folder / bundle.PROBE_FOLDER).mkdir()
    for name, values in probe.items():
        (folder / bundle.probe_file(name)).write_bytes(np.ascontiguousarray(values).tobytes())
    names = (bundle.MODEL_FILE, *map(bundle.probe_file, probe))
    manifest = manifest.model_copy(update={"files": {name: hash_file(folder / name) for name in names}})
    write_handoff(folder, manifest)
    write_description(folder / bundle.MANIFEST_FILE, manifest)
    return manifest
