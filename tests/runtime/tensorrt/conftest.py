import sys
from types import SimpleNamespace

import numpy as np
import pytest

from godiff_edge.files import hash_file, write_description
from godiff_edge.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Manifest, TensorSpec, probe_file
from godiff_edge.runtime.onnx_backend import OnnxBackend
from tests.runtime.tensorrt.fake_cuda import Driver

# A detector in miniature: a "layer" in low precision, then decoding in FP32. The three brightest of
# four cells are its detections.
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (uint8[2, 32, 32, 3] images) => (float[2, 3, 4] boxes, float[2, 3] scores, int32[2, 3] labels,
                                      int32[2] count)
<float[4, 4] cells = {0, 0, 16, 16, 16, 0, 32, 16, 0, 16, 16, 32, 16, 16, 32, 32}, float white = {255},
 float least = {0.1}, float step = {2}, int8 zero = {0}, int64[1] three = {3}, int64[1] rows = {1}>
{
    pixels = Cast <to = 1> (images)
    planes = Transpose <perm = [0, 3, 1, 2]> (pixels)
    LOWERING
    pooled = AveragePool <kernel_shape = [16, 16], strides = [16, 16]> (low)
    grey = ReduceMean <axes = [1]> (pooled)
    raised = Cast <to = 1> (grey)
    scaled = Div (raised, white)
    flat = Flatten (scaled)
    scores, best = TopK (flat, three)
    boxes = Gather (cells, best)
    labels = Cast <to = 6> (best)
    found = Greater (scores, least)
    ones = Cast <to = 6> (found)
    count = ReduceSum <keepdims = 0> (ones, rows)
}
"""
LOWERINGS = {
    "fp16": "low = Cast <to = 10> (planes)",
    "int8": "steps = QuantizeLinear (planes, step, zero) low = DequantizeLinear (steps, step, zero)",
}


@pytest.fixture
def make_bundle(tmp_path):
    def make(name="bundle", precision="fp16"):
        onnx = pytest.importorskip("onnx")
        folder = tmp_path / name
        (folder / "probe").mkdir(parents=True)
        onnx.save(
            onnx.parser.parse_model(GRAPH.replace("LOWERING", LOWERINGS[precision])), folder / MODEL_FILE
        )
        cells = np.array([[[200, 60], [120, 0]], [[0, 90], [0, 240]]], np.uint8)
        images = np.kron(cells[..., None], np.ones((1, 16, 16, 3), np.uint8))
        tensors = {"images": images, **OnnxBackend(folder / MODEL_FILE).run(images)}
        for tensor, values in tensors.items():
            values.tofile(folder / probe_file(tensor))
        manifest = Manifest(
            target=f"tensorrt-{precision}",
            backend="tensorrt",
            precision=precision,
            family="edge",
            classes=("a", "b", "c", "d"),
            input_size=(32, 32),
            batch=2,
            tensors={
                key: TensorSpec(shape=value.shape, dtype=value.dtype.name) for key, value in tensors.items()
            },
            files={file: hash_file(folder / file) for file in (MODEL_FILE, *map(probe_file, tensors))},
        )
        write_description(folder / MANIFEST_FILE, manifest)
        return folder

    return make


@pytest.fixture
def bundle(make_bundle):
    return make_bundle()


@pytest.fixture(autouse=True)
def user_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "godiff-edge" / "engines"


@pytest.fixture
def driver():
    return Driver()


@pytest.fixture
def stand_in(monkeypatch, driver):
    """Call it with a version to put the stand-ins where `import` finds them. It returns their State."""

    def install(version="10.3.0"):
        pytest.importorskip("onnx")
        from tests.runtime.tensorrt.fake_tensorrt import State, make_tensorrt

        state = State()
        monkeypatch.setitem(sys.modules, "tensorrt", make_tensorrt(version, driver, state))
        monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(driver=driver.module()))
        return state

    return install
