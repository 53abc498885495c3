"""What training and export rely on, for every family."""

import copy
import json
import socket
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from godiff_edge.data.discover import open_dataset
from godiff_edge.data.letterbox import PAD_VALUE
from godiff_edge.export.tensorrt_rules import tensorrt_faults
from godiff_edge.export.tracing import trace
from godiff_edge.models.detector import Target
from godiff_edge.models.families import build_detector
from godiff_edge.models.run import RunInfo, load_run, save_run
from godiff_edge.runtime.onnx_backend import OnnxBackend
from godiff_edge.training.csn import cross_style
from godiff_edge.training.optimisation import freeze
from godiff_edge.training.recipe import Schedule, TrainRecipe
from godiff_edge.training.train import train
from tests.tiny_models import CLASSES, FAMILIES, SIZE, tiny_batch, tiny_detector, tiny_spec

WHOLE_IMAGE = torch.tensor([[0.0, 0, *SIZE]])
NOTHING = Target(
    torch.zeros(0, 4), torch.zeros(0).long(), torch.zeros(0, 4), torch.zeros(0, SIZE[1], SIZE[0]).byte()
)


@pytest.fixture(scope="module", params=FAMILIES)
def detector(request):
    return tiny_detector(request.param, min_score=0.005)


@pytest.fixture
def learner(detector):
    return copy.deepcopy(detector).train()


def losses_of(learner, images, targets):
    torch.manual_seed(0)
    return learner(images, targets)


def detect(detector, images):
    with torch.no_grad():
        return {name: values.numpy() for name, values in detector.detect(images).items()}


def assert_well_formed(outputs, batch, detector):
    rows = detector.spec.max_detections
    shapes = {"boxes": (batch, rows, 4), "scores": (batch, rows), "labels": (batch, rows), "count": (batch,)}
    if detector.predicts_masks:
        shapes["masks"] = (batch, rows, 28, 28)
    assert {name: values.shape for name, values in outputs.items()} == shapes
    for name, values in outputs.items():
        assert values.dtype == (np.int32 if name in ("labels", "count") else np.float32)
        assert np.isfinite(values).all()
    assert (np.diff(outputs["scores"]) <= 0).all()
    assert set(outputs["labels"].flat) <= set(range(len(CLASSES)))
    filled = np.arange(rows) < outputs["count"][:, None]
    assert (outputs["scores"][filled] >= detector.spec.min_score).all()
    assert not any(values[~filled].any() for name, values in outputs.items() if name != "count")


def assert_same_detections(found, expected):
    np.testing.assert_array_equal(found["count"], expected["count"])
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4)
    for image, count in enumerate(expected["count"]):
        # As sets, since rounding orders near ties, and may swap the last row for the next.
        same = np.ones((count, count), bool)
        for name in expected.keys() - {"count"}:
            ours, theirs = (side[name][image, :count].reshape(count, -1) for side in (found, expected))
            same &= np.abs(ours[:, None] - theirs).max(-1) < 0.01
        assert same.any(0)[:-1].all() and same.any(1)[:-1].all()


@pytest.mark.parametrize("objects", [True, False], ids=["objects", "no objects"])
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16], ids=str)
def test_losses_are_finite_and_reach_every_weight(learner, objects, precision):
    images, targets = tiny_batch()
    with torch.autocast("cpu", precision, enabled=precision != torch.float32):
        losses = learner(images, [targets[0] if objects else NOTHING, NOTHING])
    assert all(
        loss.shape == () and loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values()
    )
    assert losses["class"] > 0  # False alarms count where there is no object.
    sum(losses.values()).backward()
    # Training on several devices hangs on a weight without a gradient.
    for name, weight in learner.named_parameters():
        assert not weight.requires_grad or (weight.grad is not None and weight.grad.isfinite().all()), name


def test_a_wholly_ignored_image_teaches_nothing(learner):
    images, _ = tiny_batch()
    # Anchors and queries reach past the image's edge.
    everything = replace(NOTHING, ignored=WHOLE_IMAGE + torch.tensor([-400, -400, 400, 400]))
    total = sum(learner(images, [everything] * 2).values())
    total.backward()
    assert total.item() == pytest.approx(0, abs=1e-6)
    assert max(weight.grad.abs().max() for weight in learner.parameters() if weight.requires_grad) < 1e-6


def test_an_ignored_region_excuses_only_background_in_it(learner):
    images, targets = tiny_batch()
    plain = losses_of(learner, images, targets)
    elsewhere = losses_of(learner, images, [replace(each, ignored=WHOLE_IMAGE + 2000) for each in targets])
    torch.testing.assert_close(elsewhere, plain)
    covered = losses_of(learner, images, [replace(each, ignored=WHOLE_IMAGE) for each in targets])
    assert covered["class"] != plain["class"]
    assert (
        covered["class"] > 0.01 and covered["box"] > 0.5 * plain["box"]
    )  # The labelled objects still teach.


def test_csn_acts_on_the_style_layers_and_leaves_nothing_behind(learner):
    batch = tiny_batch()
    layers = learner.style_layers()
    assert len(layers) == 4 and set(layers) <= set(learner.backbone_module().modules())
    plain = losses_of(learner, *batch)
    with cross_style(layers, probability=1) as matching:
        swapped = losses_of(learner, *batch)
    assert swapped["class"] != plain["class"] and swapped["class"].isfinite()
    assert matching.loss > 0 and matching.loss.requires_grad
    torch.testing.assert_close(losses_of(learner, *batch), plain)


def test_a_run_reloads_without_the_network(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("Loading a run went online."))
    spec = detector.spec.model_copy(update={"pretrained": True})
    info = save_run(tmp_path, detector, RunInfo(model=spec, classes=CLASSES))
    assert info.architecture == json.loads(json.dumps(info.architecture))
    images, _ = tiny_batch(50)
    np.testing.assert_equal(detect(load_run(tmp_path)[0], images), detect(detector, images))


@pytest.mark.parametrize("native", [False, True], ids=["fixed sizes", "native operators"])
def test_the_graph_finds_what_the_library_finds(detector, native):
    graph = trace(detector, tiny_batch(50, count=3)[0], native)
    if not native:
        assert tensorrt_faults(graph) == []
        assert "LayerNormalization" not in {node.op_type for node in graph.nodes}  # TensorRT 8.5 lacks it.
    images, _ = tiny_batch(51, count=3)
    images[1, 60:] = images[2] = PAD_VALUE  # A wide frame, and a short last batch.
    expected, found = detect(detector, images), OnnxBackend(graph.serialised()).run(images.numpy())
    for outputs in (expected, found):
        assert_well_formed(outputs, 3, detector)
    assert (expected["count"][:2] >= 5).all()
    # Every cell of a blank frame ties with the next, so its boxes are anyone's choice.
    assert_same_detections(*({name: rows[:2] for name, rows in side.items()} for side in (found, expected)))


@pytest.mark.parametrize("native", [False, True], ids=["fixed sizes", "native operators"])
def test_a_frame_with_nothing_to_find_gives_zeros(detector, native):
    strict = build_detector(detector.spec.model_copy(update={"min_score": 0.99}), CLASSES).eval()
    strict.load_state_dict(detector.state_dict())
    blank = torch.full((1, SIZE[1], SIZE[0], 3), PAD_VALUE, dtype=torch.uint8)
    expected = detect(strict, blank)
    assert_well_formed(expected, 1, strict)
    with torch.no_grad():
        found = strict.fixed_shape(native)(blank)
    assert len(found) == len(expected) and not any(values.any() for values in (*found, *expected.values()))


@pytest.mark.parametrize("family", [*FAMILIES, "faster-rcnn with OA-DG"])
def test_it_trains_with_godiff_through_the_one_loop(family, scenes_root, tmp_path):
    family, _, oadg = family.partition(" with ")
    recipe = TrainRecipe(
        model=tiny_spec(family, oa_loss={}) if oadg else tiny_spec(family),
        train={"steps": 2, "batch": 2, "precision": "fp32", "workers": 0},
        pseudo={},
        csn={"probability": 1},
        oamix={} if oadg else None,
    )
    data = open_dataset(scenes_root / "daytime-sunny", "train")
    outlined = [
        replace(each, masks=tuple([[x1, y1, x2, y1, x1, y2]] for x1, y1, x2, y2 in each.boxes.tolist()))
        for each in data.samples[:4]
    ]
    train(recipe, replace(data, samples=tuple(outlined)), tmp_path)
    losses = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert losses["class"] > 0 and losses["covariance"] > 0 and ("oa_class" in losses) == bool(oadg)
    assert load_run(tmp_path)[1].model == recipe.model


@pytest.mark.parametrize("family", FAMILIES)
def test_frozen_stages_get_no_gradient_and_later_ones_do(family):
    detector = tiny_detector(family, steps=1).train()
    freeze(detector, Schedule(steps=1, frozen_stages=1))
    sum(detector(*tiny_batch()).values()).backward()
    first, second = ([each.grad for each in stage.parameters()] for stage in detector.style_layers()[:2])
    assert all(gradient is None for gradient in first) and any(gradient is not None for gradient in second)
