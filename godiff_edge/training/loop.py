"""The one training loop, for every detector family and every method."""

import copy
import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from godiff_edge.errors import UserError
from godiff_edge.files import atomic
from godiff_edge.models.detector import Detector
from godiff_edge.progress import progress
from godiff_edge.training.batches import Batch, Batches
from godiff_edge.training.cpu_operators import speed_up_operators
from godiff_edge.training.csn import cross_style
from godiff_edge.training.hardware import choose_precision
from godiff_edge.training.imitation import Pupil
from godiff_edge.training.journal import Journal
from godiff_edge.training.loader import load_batches
from godiff_edge.training.optimisation import build_optimizers, freeze, rate_factor, update_average
from godiff_edge.training.recipe import TrainRecipe

logger = logging.getLogger(__name__)

STATE_FILE = "resume.pt"
SECONDS_BETWEEN_SAVES = 45
_STEPS_PER_LOG_ROW = 20

Validate = Callable[[Detector], dict[str, float]]  # Its "score" chooses the checkpoint.


@dataclass
class Record:
    """How far a training has come. It is saved with the weights, so a resumed run forgets none of it."""

    done: int = 0  # Steps.
    seconds: float = 0
    best: dict[str, float] = field(default_factory=dict)  # The best validation, with its step.
    log: list[dict[str, float]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


class Trainer:
    def __init__(self, recipe: TrainRecipe, detector: Detector, accelerator: Accelerator) -> None:
        self.recipe, self.accelerator, self.device = recipe, accelerator, accelerator.device
        self.precision = choose_precision(recipe.train, self.device)
        self.detector = detector.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(detector).eval()
        detector.train()
        if recipe.model.pretrained or recipe.train.start_from:  # Random weights are not worth keeping.
            freeze(detector, recipe.train)
        if self.device.type == "cpu":
            speed_up_operators(detector)
        self.learner: torch.nn.Module = detector
        if recipe.teacher:
            self.learner = Pupil(detector, recipe.teacher.weight).to(self.device)
        self.optimizers = build_optimizers(
            self.learner, detector.backbone_module(), recipe.train, self.precision
        )
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == torch.float16)
        self.model = accelerator.prepare_model(self.learner)  # With several processes, it averages gradients.
        self.record = Record()
        self.best_weights: dict[str, Tensor] = {}

    def fit(self, batches: Batches, workspace: Path, validate: Validate | None) -> Detector:
        """Train to the last step, from wherever `workspace` left off, and return the detector to keep."""
        self._restore(workspace / STATE_FILE)
        schedule, record = self.recipe.train, self.record
        loader = load_batches(batches, range(record.done, schedule.steps), self.device)
        if not self.accelerator.is_main_process:
            for batch in loader:
                self.step(batch)
            return self.average

        checks = {
            math.ceil(schedule.steps * (n + 1) / schedule.validations) for n in range(schedule.validations)
        }
        bar = progress(loader, "train", "step", initial=record.done, total=schedule.steps)
        saved_at = clock = time.monotonic()
        with closing(Journal(workspace, record.log, record.done)) as journal, bar:
            for batch in bar:
                journal.add(self.step(batch))
                update_average(self.average, self.detector, schedule, record.done)
                if validate and record.done in checks:
                    journal.add(self._validate(validate))
                if record.done % _STEPS_PER_LOG_ROW == 0 or record.done in checks:
                    bar.set_postfix(loss=journal.write(record.done)["loss"], refresh=False)
                now = time.monotonic()
                record.seconds, clock = record.seconds + now - clock, now
                if now - saved_at >= SECONDS_BETWEEN_SAVES:
                    self._save(workspace / STATE_FILE)
                    saved_at = now
        if self.best_weights:
            self.average.load_state_dict(self.best_weights)
        return self.average

    def step(self, batch: Batch | UserError) -> dict[str, float]:
        """Learn from one batch, and return the losses and the learning rate."""
        if isinstance(batch, UserError):
            raise batch
        for message in sorted(set(batch.skipped) - set(self.record.skipped)):
            logger.warning("Skipped in training: %s", message)
            self.record.skipped.append(message)
        schedule, step = self.recipe.train, self.record.done
        entropy = np.random.SeedSequence([self.recipe.seed, step, self.accelerator.process_index])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        factor = rate_factor(schedule, step)
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * factor

        losses = self._losses(batch)
        total = torch.stack([loss.float() for loss in losses.values()])
        self.scaler.scale(total.sum()).backward()
        values = dict(zip(losses, total.tolist(), strict=True))
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            images = "".join(f"\n  {path}" for path in dict.fromkeys(batch.paths))
            remedy = "Start again with a lower train.learning_rate and --overwrite"
            if self.precision == torch.float16:
                remedy = "FP16 may have overflowed: carry on with --set train.precision=fp32"
            raise UserError(
                f"The {broken[0]} loss is not finite at step {step + 1}. {remedy}, "
                f"or check the labels of the images in that batch:{images}"
            )
        self._update_weights()
        self.record.done += 1
        return {"loss": sum(values.values()), **values, "learning_rate": schedule.learning_rate * factor}

    def _update_weights(self) -> None:
        overflowed = False
        if limit := self.recipe.train.clip_norm:
            for optimizer in self.optimizers.values():
                self.scaler.unscale_(optimizer)
            norm = torch.nn.utils.clip_grad_norm_(self.learner.parameters(), limit)
            # The scaler judges each optimizer alone, but clipping has spread one's NaN to all.
            overflowed = self.scaler.is_enabled() and not norm.isfinite()
        for optimizer in self.optimizers.values():
            if not overflowed:
                self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images.to(self.device)
        targets = [target.to(self.device) for target in batch.targets]
        inputs = [images, targets] + ([] if batch.lessons is None else [batch.lessons.to(self.device)])
        csn = self.recipe.csn
        with torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32):
            if csn is None:
                return self.model(*inputs)
            with cross_style(
                self.detector.style_layers(),
                probability=csn.probability,
                most_layers=csn.most_layers,
                covariance=csn.covariance if csn.covariance_weight else None,
                valid=None if batch.valid is None else batch.valid.to(self.device),
            ) as matching:
                losses = self.model(*inputs)
        if matching.losses:
            losses["covariance"] = csn.covariance_weight * matching.loss
        return losses

    def _validate(self, validate: Validate) -> dict[str, float]:
        results = validate(self.average)
        logger.info("Step %d: validation mAP %.1f", self.record.done, results["map50"])
        if results["score"] >= self.record.best.get("score", 0):
            self.record.best = {**results, "step": self.record.done}
            self.best_weights = copy.deepcopy(self.average.state_dict())
        return {f"val_{name}": value for name, value in results.items()}

    def _stateful(self) -> dict[str, torch.nn.Module | torch.optim.Optimizer | torch.amp.GradScaler]:
        return {"detector": self.learner, "average": self.average, "scaler": self.scaler, **self.optimizers}

    def _save(self, path: Path) -> None:
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        # Through a Python file, a full disk is an OSError and not torch's own RuntimeError.
        with atomic(path) as scratch, scratch.open("wb") as file:
            try:
                torch.save({**state, "record": asdict(self.record), "best": self.best_weights}, file)
            except RuntimeError as error:
                raise error.__context__ or error from None

    def _restore(self, path: Path) -> None:
        if not path.exists():
            return
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:  # A damaged archive fails in the zip reader or anywhere in the unpickler.
            raise UserError(f"{path} is damaged. Delete it to train from the start.") from None
        for name, part in self._stateful().items():
            if state[name]:  # The scaler has no state, except in FP16.
                part.load_state_dict(state[name])
        self.record, self.best_weights = Record(**state["record"]), state["best"]
        logger.info("Carrying on from step %d.", self.record.done)
