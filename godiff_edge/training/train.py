"""The train stage: from a recipe and data to a run."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from godiff_edge.data.classes import in_model_classes
from godiff_edge.data.images import read_sample, write_image
from godiff_edge.data.letterbox import fitted_size, resize
from godiff_edge.data.naming import SOURCE_DOMAIN
from godiff_edge.data.records import Dataset
from godiff_edge.data.scoring import score
from godiff_edge.errors import UserError
from godiff_edge.files import hash_file, hash_value
from godiff_edge.models.detector import Detector
from godiff_edge.models.families import build_detector
from godiff_edge.models.run import FRAMES_FOLDER, RUN_FILE, WEIGHTS_FILE, RunInfo, save_run
from godiff_edge.models.torch_backend import torch_predictor
from godiff_edge.outputs import output_folder, workspace_of
from godiff_edge.progress import progress
from godiff_edge.training.batches import Batch, Batches
from godiff_edge.training.hardware import create_accelerator
from godiff_edge.training.imitation import Lessons
from godiff_edge.training.journal import BATCHES_PICTURE, CURVES_FOLDER, METRICS_FILE, draw_batches
from godiff_edge.training.loop import STATE_FILE, Trainer
from godiff_edge.training.recipe import RENDER, Pseudo, TrainRecipe
from godiff_edge.training.teacher import taught_frames, write_features
from godiff_edge.training.warm_start import start_from

logger = logging.getLogger(__name__)

RUN_ENTRIES = (WEIGHTS_FILE, FRAMES_FOLDER, METRICS_FILE, CURVES_FOLDER, BATCHES_PICTURE, RUN_FILE)
_KEPT_FRAMES = 8
_LESSONS_FILE = "teacher.npy"  # In the workspace only.


def train(
    recipe: TrainRecipe,
    data: Dataset,
    out: Path,
    *,
    val: Dataset | None = None,
    pseudo: Sequence[Dataset] = (),
    overwrite: bool = False,
) -> None:
    """Train a detector into the folder `out`. After a crash, the same call carries on.

    `val` chooses the checkpoint and the working threshold, so it should be source-domain data.
    `pseudo` is generated data, which takes the place of the weather that the loader renders.
    """
    out = Path(out)
    if pseudo and recipe.pseudo is None:
        recipe = recipe.model_copy(update={"pseudo": Pseudo(paired=False)})
    checked_val = val and in_model_classes(val, data.classes)
    check_inputs(recipe, data, checked_val, pseudo)
    accelerator = create_accelerator(recipe.train)
    inputs = input_hashes(recipe, data, val, pseudo)
    info = RunInfo(
        model=recipe.model,
        classes=data.classes,
        category_ids=data.category_ids,
        source_domain=data.domain,
        seed=recipe.seed,
        recipe=recipe.model_dump(mode="json"),
        inputs=inputs,
        versions={name: version(name) for name in ("godiff-edge", "torch", "torchvision", "timm")},
    )
    # These two may be why the run crashed, so it can carry on with others.
    settled = recipe.model_dump_json(exclude={"train": {"workers", "precision"}})
    job = hash_value([settled, inputs, accelerator.num_processes])
    read_only = [folder for dataset in (data, val, *pseudo) if dataset for folder in dataset.folders]
    claim = _claim(out, overwrite, read_only, job)
    with claim if accelerator.is_main_process else nullcontext(workspace_of(out)) as workspace:
        accelerator.wait_for_everyone()
        torch.manual_seed(recipe.seed)
        detector = start_from(recipe, data.classes) or build_detector(recipe.model, data.classes)
        if detector.predicts_masks and not any(any(sample.masks or ()) for sample in data.samples):
            raise UserError(f"This detector predicts masks, and {data.name} has none to learn from.")
        lessons = None
        if recipe.teacher:
            lessons = Lessons(workspace / _LESSONS_FILE, taught_frames(data, recipe.teacher))
        batches = Batches(recipe, data, pseudo, detector.predicts_masks, accelerator.process_index, lessons)
        trainer = Trainer(recipe, detector, accelerator)
        if accelerator.is_main_process:
            logger.info(
                "Training on %d images, on %s in %s.", len(data.samples), trainer.device, trainer.precision
            )
            _mention_validation(data, val)
            if recipe.teacher and not (workspace / _LESSONS_FILE).exists():
                write_features(
                    workspace / _LESSONS_FILE, recipe.teacher, data, trainer.device, trainer.precision
                )
            first = [batch for step in range(3) if isinstance(batch := batches[step], Batch)]
            if first:
                draw_batches(workspace, first, data.classes)
        accelerator.wait_for_everyone()
        validate = (
            partial(_validate, info=info, val=checked_val, device=trainer.device) if checked_val else None
        )
        detector = trainer.fit(batches, workspace, validate)
        if accelerator.is_main_process:
            _keep_frames(workspace / FRAMES_FOLDER, data, recipe.model.input_size)
            save_run(workspace, detector, _with_results(info, trainer))


@contextmanager
def _claim(out: Path, overwrite: bool, read_only: Sequence[Path], job: str) -> Iterator[Path]:
    with output_folder(out, RUN_ENTRIES, overwrite=overwrite, inputs=read_only, job=job) as workspace:
        try:
            yield workspace
        except BaseException:
            # With nothing to resume from, the logs would only stand in the way of a corrected command.
            if not (workspace / STATE_FILE).exists():
                for path in workspace.glob("[!.]*"):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            raise


def input_hashes(
    recipe: TrainRecipe, data: Dataset, val: Dataset | None, pseudo: Sequence[Dataset]
) -> dict[str, str]:
    named = {"data": data, "val": val, **{f"pseudo/{each.name}": each for each in pseudo}}
    hashes = {name: dataset.fingerprint() for name, dataset in named.items() if dataset}
    if recipe.train.start_from and (recipe.train.start_from / RUN_FILE).is_file():
        hashes["start_from"] = hash_file(recipe.train.start_from / RUN_FILE)
    return hashes


def check_inputs(recipe: TrainRecipe, data: Dataset, val: Dataset | None, pseudo: Sequence[Dataset]) -> None:
    if not any(len(sample.labels) for sample in data.samples):
        raise UserError(f"{data.name} has no labelled object to train on.")
    if recipe.pseudo and recipe.pseudo.generator != RENDER and not pseudo:
        raise UserError(
            f"The recipe needs data from the generator '{recipe.pseudo.generator}', and got none."
        )
    if val is not None:
        # Whatever would stop a validation should stop the run now, and not hours in.
        for sample in progress(val.samples, "check validation images"):
            read_sample(sample)


def _mention_validation(data: Dataset, val: Dataset | None) -> None:
    if val is None:
        logger.info("Without --val, the last weights are kept, and the working threshold is not tuned.")
    elif val.weather not in (None, data.weather or SOURCE_DOMAIN):
        logger.warning(
            "--val chooses the checkpoint on %s, so that is no longer an unseen weather.", val.weather
        )
    elif not {sample.path for sample in val.samples}.isdisjoint(sample.path for sample in data.samples):
        logger.warning("--val shares frames with --data, so its scores will flatter the run.")


def _validate(detector: Detector, info: RunInfo, val: Dataset, device: torch.device) -> dict[str, float]:
    frames = (read_sample(sample) for sample in progress(val.samples, "validate", leave=False))
    scores = score(val, torch_predictor(detector, info, device).stream(frames))
    # 101 recall points move more smoothly than VOC07's 11, so they make the better judge.
    return {
        "map50": scores.map50 or 0,
        "score": scores.map50_101 or 0,
        "threshold": scores.best_threshold or 0,
    }


def _keep_frames(folder: Path, data: Dataset, input_size: tuple[int, int]) -> None:
    """A few source frames with objects, on which an export without data checks itself."""
    folder.mkdir(exist_ok=True)
    with_objects = [sample for sample in data.samples if len(sample.labels)]
    for number, index in enumerate(np.random.default_rng(0).permutation(len(with_objects))[:_KEPT_FRAMES]):
        with suppress(UserError):  # Training has already named the unreadable ones.
            frame = read_sample(with_objects[index])
            size = fitted_size((frame.shape[1], frame.shape[0]), input_size)
            write_image(folder / f"{number}.jpg", resize(frame, *size))


def _with_results(info: RunInfo, trainer: Trainer) -> RunInfo:
    record = trainer.record
    results = {"seconds": round(record.seconds, 1), "skipped_images": len(record.skipped)}
    results["processes"] = trainer.accelerator.num_processes
    results |= {f"val_{name}": value for name, value in record.best.items()}
    if record.skipped:
        logger.warning(
            "%d unreadable images were skipped; `godiff-edge data` lists them.", len(record.skipped)
        )
    return info.model_copy(
        update={"results": results, "threshold": record.best.get("threshold") or info.threshold}
    )
