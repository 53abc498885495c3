"""Export as a whole: what it writes, what it refuses, and what it repairs."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

torch = pytest.importorskip("torch")
import onnx

import godiff_edge
from godiff_edge import UserError
from godiff_edge.cli import main
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample, write_image
from godiff_edge.export import export as stage
from godiff_edge.export import gate, int8, lowering
from godiff_edge.export.frames import DOMAINS
from godiff_edge.export.graph import is_full_precision
from godiff_edge.models import edge
from godiff_edge.models.run import load_run, save_run
from godiff_edge.runtime.bundle import read_bundle
from tests.export.graphs import optimised_nodes

QUICK = ("calibration.frames=1", "gate.weather_frames=2")


def altered_run(run, folder, alter):
    shutil.copytree(run, folder)
    detector, info = load_run(folder)
    with torch.no_grad():
        alter(detector)
    save_run(folder, detector, info)
    return folder


def test_the_command_prints_the_gate_and_keeps_an_earlier_bundle(edge_run, scenes_root, tmp_path):
    data = scenes_root / "daytime-sunny" / "val"
    arguments = ["export", edge_run, "--target", "cpu-int8", "--data", data, "--out", tmp_path / "b"]
    arguments = [*map(str, arguments), "--set", "batch=5", "--set", QUICK[0], "--set", QUICK[1]]
    first = CliRunner().invoke(main, arguments)
    assert first.exit_code == 0, first.output
    assert all(domain in first.stdout for domain in DOMAINS) and "Next: godiff-edge bench" in first.stdout
    assert godiff_edge.load(tmp_path / "b").batch == 5
    second = CliRunner().invoke(main, arguments)
    assert second.exit_code == 1 and "already holds a result" in second.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "cpu-int9"], "Did you mean 'cpu-int8'?"),
        (["--target", "cpu-int8", "--set", "gate.max_los=1"], "Did you mean 'gate.max_loss'?"),
        (["--target", "cpu-int8", "--set", "precision=fp16"], "onnxruntime-cpu has no fast fp16"),
        (["--target", "cpu-int8"], "no-run does not exist"),
    ],
)
def test_a_slip_is_answered_before_numpy_loads(arguments, message, tmp_path):
    code = "import sys; sys.modules['numpy'] = None; from godiff_edge.cli import main; main()"
    command = [sys.executable, "-c", code, "export", "no-run", "--out", str(tmp_path / "b"), *arguments]
    answer = subprocess.run(command, capture_output=True, text=True)
    assert answer.returncode == 1 and message in answer.stderr and "Traceback" not in answer.stderr
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("size", [(320, 192), (1280, 720), (333, 500), (641, 97)])
def test_run_and_bundle_find_the_same_in_a_frame_of_any_shape(size, edge_run, fp32_bundle, val_scenes):
    frame = cv2.resize(read_sample(val_scenes.samples[0]), size)
    expected, found = (godiff_edge.load(path)(frame, min_score=0.05) for path in (edge_run, fp32_bundle))
    assert len(expected) > 0 and found.labels == expected.labels
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.05)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


def test_calibration_sees_every_weather_through_the_predictors_own_resizing(
    edge_run, val_scenes, export_to, tmp_path, monkeypatch
):
    board = np.repeat((np.indices((501, 901)).sum(0) % 2 * 255).astype(np.uint8)[..., None], 3, 2)
    write_image(tmp_path / "board.png", board)
    first = replace(val_scenes.samples[0], path=tmp_path / "board.png", size=None)
    data = replace(val_scenes, samples=(first, val_scenes.samples[1]))
    seen, observe = [], int8.observe

    def watched(graph, batches, *tensors):
        seen.extend(batches)
        return observe(graph, seen, *tensors)

    monkeypatch.setattr(int8, "observe", watched)
    predictor = godiff_edge.load(export_to(edge_run, "cpu-int8", data=data))
    assert len({images.tobytes() for images in seen}) == 2 * len(DOMAINS)
    np.testing.assert_array_equal(seen[0], predictor.preprocess([board]))
    np.testing.assert_array_equal(seen[0], godiff_edge.load(edge_run).preprocess([board]))


def test_int8_runs_in_integers_from_the_frame_to_the_heads(int8_bundle, tmp_path):
    nodes = optimised_nodes(int8_bundle / "model.onnx", tmp_path)
    trunk = Counter(node.op_type for node in nodes if not is_full_precision(node))
    assert trunk["QLinearConv"] == 27 and trunk["QGemm"] == 2
    assert set(trunk) <= {"Concat", "Reshape", "Gather", "NhwcMaxPool", "QLinearConv", "QLinearAdd", "QGemm"}


def test_int8_does_not_round_what_it_decodes(int8_bundle, val_scenes):
    found = list(godiff_edge.load(int8_bundle).stream(map(read_sample, val_scenes.samples)))
    scores = np.concatenate([detections.scores for detections in found])
    assert len(np.unique(scores)) > max(256, 0.9 * len(scores))
    results = read_bundle(int8_bundle).checks["gate"]
    assert tuple(results) == DOMAINS and results["source"]["per_object"]["bundle"] > 10


def test_a_layer_left_in_fp32_really_runs_in_fp32(edge_run, export_to, tmp_path):
    folder = export_to(edge_run, "cpu-int8", *QUICK, "float_layers=['*layer1.0/conv1*']")
    assert len(read_bundle(folder).float_layers) == 1
    kinds = Counter(node.op_type for node in optimised_nodes(folder / "model.onnx", tmp_path))
    assert kinds["QLinearConv"] == 26
    with pytest.raises(UserError, match="no layer matches"):
        export_to(edge_run, "cpu-int8", "float_layers=[nothing]")


@pytest.fixture(scope="module")
def fragile_run(edge_run, tmp_path_factory):
    """It works in FP32, but the heads' input rides on an offset under which INT8 sees nothing."""

    def add_offset(detector):
        detector.neck.mix8[1][1].bias += 2000
        for head in (detector.classify, detector.locate):
            head.bias -= 2000 * head.weight.sum((1, 2, 3))

    return altered_run(edge_run, tmp_path_factory.mktemp("fragile") / "run", add_offset)


def test_a_collapse_fails_and_writes_nothing(fragile_run, val_scenes, export_to, tmp_path):
    for data in (val_scenes, None):
        with pytest.raises(UserError, match="int8 graph fails"):
            export_to(
                fragile_run, "cpu-int8", *QUICK, "gate.max_float_share=0", data=data, out=tmp_path / "b"
            )
        assert not (tmp_path / "b").exists()


def test_the_search_leaves_the_sensitive_layers_in_fp32(fragile_run, val_scenes, export_to):
    kept = read_bundle(export_to(fragile_run, "cpu-int8", *QUICK, data=val_scenes)).float_layers
    assert (
        len(kept) <= 4 and any("mix8.1" in name for name in kept) and any("classify" in name for name in kept)
    )


def test_a_loss_in_one_weather_fails_though_parity_holds(edge_run, scenes_root, export_to, monkeypatch):
    class BlindInFog(lowering.OnnxBackend):
        def run(self, images):
            found = super().run(images)
            return found | {"count": found["count"] * 0} if is_foggy[0] else found

    is_foggy, frames_in = [False], gate.frames_in

    def noting_the_weather(dataset, domain):
        is_foggy[0] = domain == "daytime-foggy"
        return frames_in(dataset, domain)

    monkeypatch.setattr(gate, "frames_in", noting_the_weather)
    monkeypatch.setattr(lowering, "OnnxBackend", BlindInFog)
    data = open_dataset(scenes_root / "daytime-sunny" / "train", "train")
    with pytest.raises(UserError, match="loses accuracy in the daytime-foggy domain"):
        export_to(edge_run, "cpu-fp32", "gate.frames=4", "gate.weather_frames=24", data=data)


def test_a_graph_that_differs_from_torch_is_refused(edge_run, export_to, monkeypatch):
    suppress = edge.suppress
    monkeypatch.setattr(
        edge, "suppress", lambda boxes, *rest, **options: suppress(boxes + 1, *rest, **options)
    )
    with pytest.raises(UserError, match="FP32 graph fails: its detections differ from torch's"):
        export_to(edge_run, "tensorrt-int8")


def test_a_graph_that_tensorrt_would_refuse_is_refused(edge_run, export_to, monkeypatch):
    trace = stage.trace
    monkeypatch.setattr(stage, "trace", lambda detector, example, _: trace(detector, example, True))
    with pytest.raises(UserError, match=r"NonMaxSuppression .* depends on the data"):
        export_to(edge_run, "tensorrt-fp16")


def test_a_run_that_finds_nothing_has_nothing_to_compare(edge_run, export_to, tmp_path):
    dead = altered_run(edge_run, tmp_path / "run", lambda detector: detector.classify.bias.fill_(-100))
    with pytest.raises(UserError, match="no detections to compare"):
        export_to(dead, "cpu-fp32")


@pytest.mark.parametrize("target", ["cpu-fp32", "cpu-int8"])
def test_a_barely_trained_run_exports_and_is_still_compared(target, tiny_run, export_to):
    manifest = read_bundle(export_to(tiny_run("edge", steps=1), target))
    assert manifest.min_score == 0.001 and manifest.checks["parity"]["compared"] > 0


def test_data_is_asked_for_where_the_run_has_too_few_frames(tiny_run, export_to, val_scenes):
    with pytest.raises(UserError, match=r"too few to calibrate INT8 on\. Pass --data"):
        export_to(tiny_run("edge", steps=1, frames=0), "cpu-int8")
    foreign = replace(val_scenes, classes=tuple(f"not {name}" for name in val_scenes.classes))
    with pytest.raises(UserError, match="no labelled object of the model's classes"):
        export_to(tiny_run("edge"), "cpu-fp32", data=foreign)


def test_csn_leaves_no_trace_in_the_graph(edge_run, fp32_bundle, scenes_root, export_to, tmp_path):
    from godiff_edge.training.recipe import load_recipe
    from godiff_edge.training.train import train

    assert json.loads((edge_run / "run.json").read_text())["recipe"]["csn"]["probability"] > 0
    recipe = load_recipe("edge-demo", ["train.steps=3", "csn=null"])
    train(recipe, open_dataset(scenes_root / "daytime-sunny" / "train", "train"), tmp_path / "plain")

    def structure(folder):
        graph = onnx.load(folder / "model.onnx").graph
        shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        return [
            (node.op_type, node.name, [shapes.get(name, name) for name in node.input], list(node.attribute))
            for node in graph.node
        ]

    assert structure(export_to(tmp_path / "plain", "cpu-fp32")) == structure(fp32_bundle)
