"""One recipe and the changes to compare. Free of torch, so that a wrong one is refused at once."""

import json
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from godiff_edge.errors import UserError
from godiff_edge.settings import Settings
from godiff_edge.training.recipe import TrainRecipe, load_recipe

KIND = "ablation"

Changes = dict[str, JsonValue]  # By dotted key, as for --set.
ArmName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_+-]*$")]  # It names folders too.


@dataclass(frozen=True)
class Trial:
    arm: str
    recipe: TrainRecipe

    @property
    def name(self) -> str:
        return f"{self.arm}-seed{self.recipe.seed}"


class Ablation(Settings):
    recipe: str
    steps: PositiveInt | None = None  # For every arm. By default the recipe's.
    seeds: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)
    target: str = "cpu-int8"
    arms: dict[ArmName, Changes] = Field(min_length=2)  # The others are compared with the first.

    def trials(self) -> list[Trial]:
        """Seed by seed, so that a first whole comparison is there as early as can be."""
        steps = [f"train.steps={self.steps}"] if self.steps else []
        trials = [
            Trial(arm, load_recipe(self.recipe, [*steps, *_overrides(changes), f"seed={seed}"]))
            for seed in dict.fromkeys(self.seeds)
            for arm, changes in self.arms.items()
        ]
        first = trials[0]
        for trial in trials:
            if _compute(trial) != _compute(first):
                raise UserError(
                    f"The arm '{trial.arm}' has other train.steps or train.batch than '{first.arm}', "
                    "so a gain could come from more training alone. Give every arm the same."
                )
        return trials


def _overrides(changes: Changes) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def _compute(trial: Trial) -> tuple[int, int]:
    return trial.recipe.train.steps, trial.recipe.train.batch
