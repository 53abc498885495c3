import json

import numpy as np
import pytest
from click.testing import CliRunner

torch = pytest.importorskip("torch")
pytest.importorskip("diffusers")

from godiff_edge.cli import main
from godiff_edge.errors import UserError
from godiff_edge.generation import finetune as stage
from godiff_edge.generation.denoiser import InstanceTokens
from godiff_edge.generation.model import DiffusionModel, Layout
from godiff_edge.generation.prompts import Prompter
from godiff_edge.generation.weights import load_model


def test_fresh_gates_learn_while_the_base_stays(tiny, tiny_overrides, models, source, tmp_path):
    plain = f"model={models / 'stable-diffusion'}"
    sets = [word for text in (*tiny_overrides, plain) for word in ("--set", text)]
    arguments = ["finetune", "diffusion", "--data", source.folders[0], "--out", tmp_path, *sets]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert "Next: godiff-edge generate diffusion" in result.stdout

    before = load_model(tiny("diffusion", plain)).denoiser
    after = load_model(tiny("diffusion", f"model={tmp_path}")).denoiser
    assert after.heeds_boxes and not before.heeds_boxes
    for (name, old), new in zip(before.named_parameters(), after.parameters(), strict=True):
        assert torch.equal(old, new) == (name.startswith("unet.") and "fuser" not in name), name
    assert json.loads((tmp_path / "generator.json").read_text())["inputs"]["data"] == source.fingerprint()

    with (tmp_path / "denoiser.safetensors").open("r+b") as file:
        file.truncate(100)
    with pytest.raises(UserError, match="truncated"):
        load_model(tiny("diffusion", f"model={tmp_path}"))


def test_a_resumed_run_equals_an_unbroken_one(tiny, source, tmp_path, monkeypatch, contents):
    changes = ["finetune.rendered=[night-sunny]", "finetune.weights=all", "finetune.recompute=false"]
    recipe = tiny("diffusion", "prompts.vocabulary=[]", *changes)
    stage.finetune(recipe, source, tmp_path / "whole")
    loss, steps = stage._loss, []

    def dying(*arguments):
        steps.append(1)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(stage, "_loss", dying)
    monkeypatch.setattr(stage, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        stage.finetune(recipe, source, tmp_path / "resumed")
    monkeypatch.delattr(DiffusionModel, "encode_images")  # The latents are cached.
    stage.finetune(recipe, source, tmp_path / "resumed")
    assert len(steps) == 3 + 2
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


def test_a_run_in_fp32_is_carried_on_in_fp16(tiny, source, tmp_path, monkeypatch):
    recipe = tiny("diffusion", "prompts.vocabulary=[]", "finetune.steps=2")
    loss, steps = stage._loss, []

    def dying(*arguments):
        steps.append(torch.is_autocast_enabled("cpu"))
        if len(steps) == 2:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(stage, "_loss", dying)
    monkeypatch.setattr(stage, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        stage.finetune(recipe, source, tmp_path)
    monkeypatch.setattr(stage, "choose_dtype", lambda *_: torch.float16)  # What `auto` is on a GPU.
    stage.finetune(recipe, source, tmp_path)
    assert steps == [False, False, True]


def test_prompts_are_worded_outside_half_precision(tiny, source, tmp_path, monkeypatch):
    halved = []
    monkeypatch.setattr(
        Prompter, "_sentence", lambda *_: halved.append(torch.is_autocast_enabled("cpu")) or ""
    )
    recipe = tiny("diffusion", "prompts.vocabulary=[]", "precision=bf16", "images=1", "finetune.steps=1")
    stage.finetune(recipe, source, tmp_path)
    assert halved == [False]


@pytest.mark.parametrize("change", ["finetune.weights=all", "sampler.scaleu=false"])
def test_every_trained_weight_has_a_gradient_even_without_objects(tiny, change):
    """Otherwise, several processes would wait for it for ever."""
    recipe = tiny("diffusion", change)
    model = load_model(recipe)
    model.denoiser.tokens = InstanceTokens(16, 8, 16, 2)
    weights = stage._unfreeze(model.denoiser, recipe)
    batch = torch.randn(1, 4, 5, 7), [Layout(prompt="a road")]
    stage._loss(recipe, model, model.denoiser, *batch, np.random.default_rng(0)).backward()
    assert [name for name, weight in weights.items() if weight.grad is None] == []
