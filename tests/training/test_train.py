import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

from click.testing import CliRunner
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import godiff_edge
from godiff_edge.cli import main
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample
from godiff_edge.data.scoring import score
from godiff_edge.errors import UserError
from godiff_edge.models.families import build_detector
from godiff_edge.settings import shipped
from godiff_edge.training import loop
from godiff_edge.training import train as stage
from godiff_edge.training.cpu_operators import speed_up_operators
from godiff_edge.training.hardware import create_accelerator
from godiff_edge.training.muon import Muon
from godiff_edge.training.recipe import load_recipe
from godiff_edge.training.train import train

SHORT = [
    "train.steps=4",
    "train.batch=4",
    "crops.size=[64, 64]",
    "csn.probability=0.5",
    "train.averaging=0.5",
]


@pytest.fixture
def data(scenes_root):
    return open_dataset(scenes_root / "daytime-sunny" / "train", "train")


@pytest.fixture
def crash_after_two_steps(monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    real_step, crashed = loop.Trainer.step, []

    def step(trainer, batch):
        if trainer.record.done == 2 and not crashed:
            crashed.append(True)
            raise KeyboardInterrupt
        assert trainer.record.done >= 2 * len(crashed), "the resumed run started again"
        return real_step(trainer, batch)

    return lambda: monkeypatch.setattr(loop.Trainer, "step", step)


def weights(run):
    return (run / "weights.safetensors").read_bytes()


def test_a_run_finds_objects_and_records_its_training(edge_run, scenes_root):
    test = open_dataset(scenes_root / "daytime-sunny", "test")
    assert score(test, godiff_edge.load(edge_run).stream(map(read_sample, test.samples))).map50 > 40
    log = [json.loads(line) for line in (edge_run / "metrics.jsonl").read_text().splitlines()]
    assert log[-1]["loss"] < log[0]["loss"]
    assert log[0]["covariance"] > 0
    curve = EventAccumulator(str(edge_run / "tensorboard")).Reload().Scalars("loss")
    assert [point.step for point in curve] == [row["step"] for row in log]
    assert (edge_run / "batches.jpg").is_file()


@pytest.fixture
def taught(tiny_teacher):
    return ["train.optimizer=muon", f"teacher.model={tiny_teacher}", "teacher.frames=8"]


@pytest.mark.parametrize("robust", [False, True])
def test_a_resumed_run_ends_with_the_same_weights(robust, taught, data, tmp_path, crash_after_two_steps):
    recipe = load_recipe("edge-demo", SHORT + taught * robust)
    train(recipe, data, tmp_path / "whole")
    crash_after_two_steps()
    with pytest.raises(KeyboardInterrupt):
        train(recipe, data, tmp_path / "resumed")
    assert not (tmp_path / "resumed" / "run.json").exists()
    with pytest.raises(UserError, match="other settings"):
        train(load_recipe("edge-demo", [*SHORT, "seed=1"]), data, tmp_path / "resumed")
    train(recipe, data, tmp_path / "resumed")
    assert weights(tmp_path / "resumed") == weights(tmp_path / "whole")


def test_the_best_checkpoint_survives_a_resume(data, tmp_path, monkeypatch, crash_after_two_steps):
    seen = []

    def worsening(detector, **_):
        seen.append(detector.classify.weight.clone())
        return {"map50": 0, "score": 50 / len(seen), "threshold": 0.4}

    monkeypatch.setattr(stage, "_validate", worsening)
    recipe = load_recipe("edge-demo", [*SHORT, "train.validations=2"])
    crash_after_two_steps()
    with pytest.raises(KeyboardInterrupt):
        train(recipe, data, tmp_path, val=data)
    train(recipe, data, tmp_path, val=data)
    assert torch.equal(load_file(tmp_path / "weights.safetensors")["classify.weight"], seen[0])
    assert not torch.equal(*seen)


def test_loader_processes_change_nothing(data, taught, tmp_path):
    for workers in (0, 2):
        train(
            load_recipe("edge-demo", [*SHORT, *taught, f"train.workers={workers}"]),
            data,
            tmp_path / str(workers),
        )
    assert weights(tmp_path / "0") == weights(tmp_path / "2")


def test_a_finished_run_is_not_overwritten(edge_run, data):
    before = weights(edge_run)
    with pytest.raises(UserError, match="already holds a result"):
        train(load_recipe("edge-demo", SHORT), data, edge_run)
    assert weights(edge_run) == before


def test_a_loss_that_is_not_finite_names_the_images(data, tmp_path):
    with pytest.raises(UserError, match=r"(?s)not finite at step.*scene-.*jpg"):
        train(load_recipe("edge-demo", [*SHORT, "train.learning_rate=1e30"]), data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_cut_off_images_are_skipped_and_counted_but_never_in_validation(scenes_root, tmp_path):
    folder = shutil.copytree(scenes_root / "daytime-sunny" / "val", tmp_path / "data")
    for path in sorted(folder.rglob("*.jpg"))[:6]:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    damaged, recipe = open_dataset(folder, "train"), load_recipe("edge-demo", SHORT)
    train(recipe, damaged, tmp_path / "run")
    assert 1 <= json.loads((tmp_path / "run" / "run.json").read_text())["results"]["skipped_images"] <= 6
    with pytest.raises(UserError, match=r"0000\.jpg"):
        train(recipe, damaged, tmp_path / "validated", val=damaged)


def test_a_slimmer_run_starts_from_an_earlier_one_and_frozen_stages_stay(edge_run, data, tmp_path):
    slimmer = [f"train.start_from={edge_run}", "model.block_widths=[16, 8, 8, 8]", "train.frozen_stages=1"]
    train(load_recipe("edge-demo", [*SHORT, *slimmer]), data, tmp_path)
    before, after = (load_file(run / "weights.safetensors") for run in (edge_run, tmp_path))
    unchanged = {
        name.split(".")[2] for name in before if "body" in name and torch.equal(before[name], after[name])
    }
    assert {"conv1", "bn1", "layer1"} <= unchanged
    assert all(torch.equal(before[name], after[name]) for name in before if ".layer1." in name)
    assert after["backbone.body.layer3.0.conv1.weight"].shape[0] == 8
    assert not torch.equal(before["classify.weight"], after["classify.weight"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_never_replaced_by_the_cpu(data, tmp_path):
    with pytest.raises(UserError, match="no CUDA device"):
        train(load_recipe("edge-demo", ["train.device=cuda"]), data, tmp_path)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_quick_gradient_equals_torchs(stride):
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(8, 512, 3, stride, 1, bias=False)
    features, gradients = torch.randn(2, 8, 5, 7).bfloat16().requires_grad_(), []
    for prepare in (lambda _: None, speed_up_operators):
        prepare(convolution)
        with torch.autocast("cpu", torch.bfloat16):
            output = convolution(features)
        gradients.append(torch.autograd.grad(output.square().sum(), (features, convolution.weight)))
    assert output.grad_fn.name() == "_ConvolutionBackward"
    torch.testing.assert_close(*gradients, rtol=0.02, atol=0.1)


def test_two_processes_learn_one_model_from_both_shares(scenes_root, data, taught, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = [*SHORT, *taught, "train.device=cpu"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", "-m", "godiff_edge", "train", "edge-demo", "--out", tmp_path / "two"]
    command += ["--data", scenes_root / "daytime-sunny" / "train", *(f"--set={each}" for each in settings)]
    result = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1

    # The first process draws the batches that a single one would, so any difference is due to the second.
    train(load_recipe("edge-demo", settings), data, tmp_path / "one")
    one, two = (
        load_file(tmp_path / name / "weights.safetensors")["locate.weight"] for name in ("one", "two")
    )
    assert (one - two).abs().mean() > 1e-3
    assert json.loads((tmp_path / "two" / "run.json").read_text())["results"]["processes"] == 2


def test_a_recipe_makes_its_own_pseudo_data_once(scenes_root, tmp_path):
    generator = shipped("generation recipe")["render"]  # By its path, it is a recipe like any other.
    command = ["train", "edge-demo", "--data", str(scenes_root / "daytime-sunny" / "val")]
    command += [f"--set={each}" for each in [*SHORT, f"pseudo.generator={generator}"]]
    for name in ("first", "second"):
        result = CliRunner().invoke(main, [*command, "--out", str(tmp_path / name)])
        assert result.exit_code == 0, result.output
    assert len(list(tmp_path.glob("pseudo-*"))) == 1
    assert any(
        name.startswith("pseudo/")
        for name in json.loads((tmp_path / "second" / "run.json").read_text())["inputs"]
    )


def test_random_weights_are_never_frozen(data, tmp_path):
    train(
        load_recipe("edge-demo", [*SHORT, "train.frozen_stages=2", "train.frozen_norms=true"]), data, tmp_path
    )
    # timm starts it at zero, which would leave the block dead.
    assert load_file(tmp_path / "weights.safetensors")["backbone.body.layer1.0.bn2.weight"].any()


def test_validation_does_not_depend_on_the_case_of_class_names(edge_run, data, scenes_root, tmp_path):
    val = open_dataset(scenes_root / "daytime-sunny", "val")
    recipe = load_recipe("edge-demo", [*SHORT, f"train.start_from={edge_run}", "train.learning_rate=1e-5"])
    scores = []
    for name in (val.classes[0], val.classes[0].upper()):
        out = tmp_path / str(len(scores))
        train(recipe, data, out, val=replace(val, classes=(name, *val.classes[1:])))
        scores.append(json.loads((out / "run.json").read_text())["results"]["val_map50"])
    assert scores[0] == scores[1] > 0


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
@pytest.mark.parametrize(("precision", "slack"), [(torch.bfloat16, 1e-7), (torch.float32, 1e-3)])
def test_muon_moves_filters_as_torchs_does_their_matrix(shape, precision, slack):
    torch.manual_seed(0)
    filters = torch.nn.Parameter(torch.randn(shape).contiguous(memory_format=torch.channels_last) / 100)
    matrix = torch.nn.Parameter(filters.detach().permute(0, 2, 3, 1).flatten(1).clone())
    rates = {"lr": 0.01, "weight_decay": 0.5}
    ours = Muon([{"params": [filters], **rates}], precision)
    theirs = torch.optim.Muon([matrix], **rates, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        filters.grad = torch.randn_like(filters)
        matrix.grad = filters.grad.permute(0, 2, 3, 1).flatten(1).clone()
        ours.step()
        theirs.step()
    torch.testing.assert_close(filters.permute(0, 2, 3, 1).flatten(1), matrix, rtol=0, atol=slack)


def test_an_overflow_in_one_optimizer_spoils_no_weight_of_the_other(data):
    recipe = load_recipe("edge-demo", [*SHORT, "train.optimizer=muon", "train.clip_norm=10"])
    detector = build_detector(recipe.model, data.classes)
    trainer = loop.Trainer(recipe, detector, create_accelerator(recipe.train))
    trainer.scaler = torch.amp.GradScaler(trainer.device.type, init_scale=8)
    detector.classify.bias.register_hook(lambda gradient: gradient * torch.nan)
    trainer.step(stage.Batches(recipe, data, [], False)[0])
    assert all(weight.isfinite().all() for weight in detector.parameters())
    assert trainer.scaler.get_scale() == 4


def test_the_quick_frozen_norm_equals_torchs():
    torch.manual_seed(0)
    norm, features = torch.nn.BatchNorm2d(8).eval(), torch.randn(2, 8, 5, 7).bfloat16()
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        values.data.uniform_(0.2, 1)
    expected = norm(features)
    speed_up_operators(norm)
    assert norm(features).grad_fn.name() != expected.grad_fn.name()
    torch.testing.assert_close(norm(features), expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("night-sunny", "no longer an unseen"),
        ("daytime-sunny/train", "shares frames"),
        ("daytime-sunny", None),
    ],
)
def test_a_validation_set_that_spoils_a_score_is_named(folder, message, data, scenes_root, monkeypatch):
    warnings = []
    monkeypatch.setattr(stage.logger, "warning", lambda text, *_: warnings.append(text))
    stage._mention_validation(data, open_dataset(scenes_root / folder, "val"))
    assert [message in text for text in warnings] == [True] * bool(message)
