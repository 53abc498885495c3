"""What learns, how fast, and the running average that becomes the run's weights."""

from typing import Any

import torch
from torch import Tensor, nn

from godiff_edge.errors import UserError
from godiff_edge.models.detector import Detector
from godiff_edge.training.muon import Muon
from godiff_edge.training.recipe import Schedule


def freeze(detector: Detector, schedule: Schedule) -> None:
    """Take what the recipe freezes out of training."""
    modules = list(detector.backbone_module().modules())
    end = 0
    if schedule.frozen_stages:
        stages = detector.style_layers()
        if schedule.frozen_stages > len(stages):
            raise UserError(f"train.frozen_stages is {schedule.frozen_stages}, of {len(stages)} stages.")
        # Modules are listed in the order in which they run, so the stem comes before the first stage.
        *_, last = stages[schedule.frozen_stages - 1].modules()
        end = modules.index(last) + 1
    for position, module in enumerate(modules):
        is_norm = isinstance(module, nn.BatchNorm2d)
        if position < end or (is_norm and schedule.frozen_norms):
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
            if is_norm:
                module.eval()


def build_optimizers(
    model: nn.Module, backbone: nn.Module, schedule: Schedule, precision: torch.dtype
) -> dict[str, torch.optim.Optimizer]:
    """By the names under which they are saved."""
    pretrained = set(backbone.parameters())
    hidden = _hidden_filters(model) if schedule.optimizer == "muon" else set()

    def groups(for_muon: bool) -> list[dict[str, Any]]:
        members: dict[tuple[float, float], list[Tensor]] = {}
        for parameter in model.parameters():
            if parameter.requires_grad and (parameter in hidden) == for_muon:
                rate = schedule.learning_rate * (schedule.backbone_rate if parameter in pretrained else 1)
                decay = schedule.weight_decay if parameter.ndim > 1 else 0  # Biases and norms don't decay.
                members.setdefault((rate, decay), []).append(parameter)
        return [
            {"params": each, "lr": rate, "peak_lr": rate, "weight_decay": decay}
            for (rate, decay), each in members.items()
        ]

    if schedule.optimizer == "sgd":
        # Not fused: if FP16's first step overflows, the fused form leaves its momentum uninitialised.
        return {"optimizer": torch.optim.SGD(groups(for_muon=False), momentum=0.9)}
    adamw = torch.optim.AdamW(groups(for_muon=False), betas=(0.9, 0.99), fused=True)
    filters = groups(for_muon=True)
    return {"optimizer": adamw, "muon": Muon(filters, precision)} if filters else {"optimizer": adamw}


def _hidden_filters(model: nn.Module) -> set[Tensor]:
    """Muon suits filters between feature maps. Those that read pixels or give predictions stay with AdamW."""
    return {
        module.weight
        for module in model.modules()
        if isinstance(module, nn.Conv2d) and module.bias is None and module.weight.shape[1] > 3
    }


def rate_factor(schedule: Schedule, step: int) -> float:
    """The share of the peak learning rate at `step`, counted from 0. It has no state to lose in a crash."""
    rising = min(1, (step + 1) / max(1, schedule.warmup * schedule.steps))
    done = step / schedule.steps
    return rising * (1 - done if schedule.drops is None else 0.1 ** sum(done >= at for at in schedule.drops))


@torch.no_grad()
def update_average(average: nn.Module, current: nn.Module, schedule: Schedule, done: int) -> None:
    """Fold in the weights after `done` steps. The memory grows with the run, so the first steps fade."""
    # A pass over every weight costs a tenth of a small step, and neighbouring steps hardly differ.
    every = max(1, min(10, int(schedule.averaging * schedule.steps / 20)))
    if done % every:
        return
    share = min(1, every / max(1, schedule.averaging * done))
    for kept, new in zip(average.state_dict().values(), current.state_dict().values(), strict=True):
        if kept.is_floating_point():
            kept.lerp_(new, share)
