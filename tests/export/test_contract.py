"""Every family exports to every target, and each graph keeps the same contract."""

import numpy as np
import pytest

pytest.importorskip("torch")
import onnx

import godiff_edge
from godiff_edge.export.graph import Graph, is_full_precision
from godiff_edge.export.tensorrt_rules import tensorrt_faults
from godiff_edge.runtime.agreement import TOLERANCES, compare
from godiff_edge.runtime.bundle import read_bundle
from godiff_edge.settings import shipped
from tests.tiny_models import FAMILIES, SIZE, tiny_batch

BATCH = 2
BLANK = np.full((SIZE[1], SIZE[0], 3), 114, np.uint8)


def test_the_five_targets_ship():
    assert set(shipped("target")) == {"cpu-fp32", "cpu-int8", "cuda-fp16", "tensorrt-fp16", "tensorrt-int8"}


@pytest.mark.parametrize("target", shipped("target"))
@pytest.mark.parametrize("family", FAMILIES)
def test_contract(family, target, tiny_run, export_to):
    run = tiny_run(family)
    folder = export_to(run, target, f"batch={BATCH}", "calibration.frames=2")
    manifest, model = read_bundle(folder), onnx.load(folder / "model.onnx")
    graph = Graph.of(model)

    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    shapes = {"images": (BATCH, 96, 128, 3), "boxes": (BATCH, 10, 4), "scores": (BATCH, 10)}
    shapes |= {"labels": (BATCH, 10), "count": (BATCH,)}
    shapes |= {"masks": (BATCH, 10, 28, 28)} if family == "mask-rcnn" else {}
    assert {value.name: graph.shape(value.name) for value in (*graph.inputs, *graph.outputs)} == shapes
    assert {name: spec.shape for name, spec in manifest.tensors.items()} == shapes
    if not target.startswith("cpu"):
        assert tensorrt_faults(graph) == []

    # The layers are at the target's precision, and decoding is not.
    made_by = {name: node.op_type for node in graph.nodes for name in node.output}
    convolutions = [node for node in graph.layers if node.op_type == "Conv"]
    in_int8 = np.mean([made_by.get(node.input[1]) == "DequantizeLinear" for node in convolutions])
    in_fp16 = np.mean(
        [graph.element_type(node.input[1]) == onnx.TensorProto.FLOAT16 for node in convolutions]
    )
    assert (in_int8 > 0.5, in_fp16 > 0.5) == (target.endswith("int8"), target.endswith("fp16"))
    decoding = [name for node in graph.nodes if is_full_precision(node) for name in node.input if name]
    assert decoding and onnx.TensorProto.FLOAT16 not in {graph.element_type(name) for name in decoding}

    # Three frames leave the last batch half empty, and a frame's result does not depend on its neighbour.
    bundle, in_torch = godiff_edge.load(folder, "onnxruntime-cpu"), godiff_edge.load(run)
    busy, other = tiny_batch(99)[0].numpy()
    beside_busy, _, padded = bundle.stream([busy, other, busy])
    assert len(padded) > 0 or len(in_torch(busy, 0)) == 0
    np.testing.assert_allclose(padded.scores, beside_busy.scores, atol=1e-4)
    np.testing.assert_allclose(padded.boxes, beside_busy.boxes, atol=0.05)

    images = np.stack([BLANK, busy])
    found, expected = bundle.backend.run(images), in_torch.backend.run(images)
    for name, values in found.items():
        assert values.shape == shapes[name] and np.isfinite(values).all()
        if name != "count":
            assert not any(rows[count:].any() for rows, count in zip(values, found["count"], strict=True))
    if manifest.precision == "fp32":
        assert compare(expected, found, TOLERANCES["fp32"], manifest.min_score).holds
    if manifest.precision == "int8":
        assert typical_gap(bundle, in_torch) < 0.07
    else:
        np.testing.assert_allclose(found["scores"][:, 0], expected["scores"][:, 0], atol=0.05)


def typical_gap(first, second):
    """The median over frames, of the gap between two detectors' best scores.

    One frame shows little: noise of two grey levels has the tiny D-FINE pick other queries, and be 0.2 off.
    """
    batches = [tiny_batch(seed, BATCH)[0].numpy() for seed in range(90, 96)]
    best = [[each.backend.run(images)["scores"][:, 0] for images in batches] for each in (first, second)]
    return np.median(np.abs(np.subtract(*best)))


@pytest.mark.parametrize("target", sorted(set(shipped("target")) - {"cpu-int8"}))
@pytest.mark.parametrize("family", FAMILIES)
def test_on_cuda_a_graph_finds_what_it_does_on_the_cpu(family, target, tiny_run, export_to, cuda_provider):
    folder = export_to(tiny_run(family), target, f"batch={BATCH}", "calibration.frames=2")
    on_cpu, on_cuda = (godiff_edge.load(folder, name) for name in ("cpu", "cuda"))
    assert on_cuda.backend.details["provider"] == cuda_provider
    if target == "cuda-fp16":
        assert "placement" not in on_cuda.backend.details, "some operators ran on the CPU"
    assert typical_gap(on_cpu, on_cuda) < (0.07 if target.endswith("int8") else 0.01)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("family", ["edge", "mask-rcnn", "detr"])
def test_a_frame_in_which_nothing_is_found_gives_a_count_of_zero(family, native, tiny_run):
    from godiff_edge.export.tracing import trace
    from godiff_edge.models.families import build_detector
    from godiff_edge.models.run import load_run
    from godiff_edge.runtime.onnx_backend import OnnxBackend

    trained, info = load_run(tiny_run(family))
    busy = tiny_batch(99)[0]
    # A cut-off that no score reaches, so that suppression and the mask head get nothing at all.
    strict = build_detector(
        info.model.model_copy(update={"min_score": 0.999}), info.classes, info.architecture
    )
    strict.load_state_dict(trained.state_dict())
    backend = OnnxBackend(trace(strict.eval(), busy, native).serialised())
    for images in (np.stack([BLANK, BLANK]), np.stack([BLANK, busy[0].numpy()])):
        found = backend.run(images)
        assert found["boxes"].shape == (2, 10, 4)
        assert not any(values.any() for values in found.values())
