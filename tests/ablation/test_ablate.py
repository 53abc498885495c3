import json

import pytest

pytest.importorskip("torch")

from click.testing import CliRunner

from godiff_edge.ablation import ablate as stage
from godiff_edge.ablation.plan import KIND, Ablation
from godiff_edge.cli import main
from godiff_edge.errors import UserError
from godiff_edge.settings import load_settings


def test_the_papers_arms_differ_only_in_the_method():
    recipes = {trial.name: trial.recipe for trial in load_settings(Ablation, KIND, "paper").trials()}
    assert len({recipe.model_dump_json() for recipe in recipes.values()}) == 12
    assert len({(recipe.model, recipe.train) for recipe in recipes.values()}) == 1


def test_an_arm_cannot_train_for_longer():
    with pytest.raises(UserError, match=r"'longer' has other train\.steps"):
        Ablation(recipe="edge-demo", steps=5, arms={"plain": {}, "longer": {"train.steps": 9}}).trials()


def test_an_arm_cannot_name_a_folder_elsewhere():
    with pytest.raises(ValueError, match="pattern"):
        Ablation(recipe="edge-demo", arms={"plain": {}, "../up": {}})


def test_a_stopped_ablation_carries_on_to_a_table(edge_run, scenes_root, tmp_path, monkeypatch):
    kept = {"train.start_from": str(edge_run), "train.learning_rate": 1e-4}
    arms = {"plain": kept, "coarse": {**kept, "model.input_size": [160, 96]}}
    plan, out = tmp_path / "plan.yaml", tmp_path / "out"
    plan.write_text(json.dumps({"recipe": "edge-demo", "steps": 2, "target": "cpu-fp32", "arms": arms}))
    command = ["ablate", plan, "--data", scenes_root / "daytime-sunny", "--test", scenes_root, "--out", out]
    real_train, started = stage.train, []

    def train(recipe, data, run, **options):
        started.append(run.name)
        if len(started) == 2:
            raise KeyboardInterrupt
        real_train(recipe, data, run, **options)

    monkeypatch.setattr(stage, "train", train)
    assert CliRunner().invoke(main, list(map(str, command))).exit_code == 1
    assert not (out / "ablation.md").exists()
    result = CliRunner().invoke(main, list(map(str, command)))
    assert result.exit_code == 0, result.output
    assert started == ["plain-seed0", "coarse-seed0", "coarse-seed0"]

    gain = json.loads((out / "report" / "report.json").read_text())["comparisons"][0]["mpc"]
    row = next(line for line in (out / "ablation.md").read_text().splitlines() if "coarse" in line)
    assert gain["points"] < 0
    assert f"{gain['points']:+.1f}" in row
    assert "{:+.1f} to {:+.1f}".format(*gain["interval"]) in row
    assert "already holds a result" in CliRunner().invoke(main, list(map(str, command))).output
