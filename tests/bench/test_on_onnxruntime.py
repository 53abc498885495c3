"""The commands as a board runs them: a process of their own, a real bundle, and no torch."""

import json
import subprocess
import sys

import numpy as np
import pytest

from godiff_edge.bench.report import read_report
from godiff_edge.files import hash_file, write_description
from godiff_edge.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Manifest, probe_file
from godiff_edge.runtime.onnx_backend import OnnxBackend
from tests.bench.fakes import CAR, CLASSES, picture

# Always a car in the same place, scored by the frame's brightest pixel.
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (uint8[1, 64, 96, 3] images)
  => (float[1, 1, 4] boxes, float[1, 1] scores, int32[1, 1] labels, int32[1] count)
<float white = {255}>
{
    boxes = Constant <value = float[1, 1, 4] {8, 8, 40, 32}> ()
    labels = Constant <value = int32[1, 1] {0}> ()
    count = Constant <value = int32[1] {1}> ()
    pixels = Cast <to = 1> (images)
    row = Flatten (pixels)
    brightest = ReduceMax <axes = [1]> (row)
    scores = Div (brightest, white)
}
"""
BOARD = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "onnx", "scipy", "pycocotools"]))
from godiff_edge.cli import main
main()
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    onnx = pytest.importorskip("onnx")
    folder = tmp_path_factory.mktemp("bundle")
    (folder / "probe").mkdir()
    onnx.save(onnx.parser.parse_model(GRAPH), folder / MODEL_FILE)
    tensors = {"images": np.array([picture()])}
    tensors |= OnnxBackend(folder / MODEL_FILE).run(tensors["images"])
    for name, values in tensors.items():
        values.tofile(folder / probe_file(name))
    manifest = Manifest(
        target="cpu-fp32",
        backend="onnxruntime-cpu",
        precision="fp32",
        family="edge",
        classes=CLASSES,
        category_ids=(17, 90),
        input_size=(96, 64),
        tensors={name: {"shape": value.shape, "dtype": value.dtype.name} for name, value in tensors.items()},
        files={file: hash_file(folder / file) for file in (MODEL_FILE, *map(probe_file, tensors))},
    )
    write_description(folder / MANIFEST_FILE, manifest)
    return folder


def on_the_board(*words):
    return subprocess.run([sys.executable, "-c", BOARD, *map(str, words)], capture_output=True, text=True)


def test_bench_measures_each_model_as_a_fresh_process(bundle, root, tmp_path):
    result = on_the_board("bench", bundle, bundle, "--data", root, "--out", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    first, second = read_report(tmp_path).models
    assert (first.mpc, first.backend, first.model_hash) == (
        50,
        "onnxruntime-cpu",
        hash_file(bundle / MODEL_FILE),
    )
    assert min(first.load_s, second.load_s) > 0
    if sys.platform == "linux":
        assert second.peak_memory_mb == pytest.approx(first.peak_memory_mb, rel=0.25)


def test_predict(bundle, root, tmp_path):
    on_the_board("predict", bundle, root / "night-rainy/images/frame0.png", "--out", tmp_path)
    line = json.loads((tmp_path / "detections.jsonl").read_text())
    assert line == {
        "file": "frame0.png",
        "boxes": [list(CAR)],
        "scores": [1],
        "labels": ["car"],
        "category_ids": [17],
    }


@pytest.mark.parametrize("command", ["bench", "predict"])
def test_cuda_without_a_gpu_is_an_error_and_leaves_no_report(bundle, root, tmp_path, command):
    if "CUDAExecutionProvider" in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs an onnxruntime without CUDA")
    data = ["--data", root] if command == "bench" else [root]
    result = on_the_board(command, bundle, *data, "--backend", "cuda", "--out", tmp_path / "out")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: The onnxruntime-cuda back end needs")
    assert not (tmp_path / "out").exists()
