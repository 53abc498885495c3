import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from godiff_edge.export.handoff import HANDOFF_ENTRIES, write_handoff
from godiff_edge.runtime.bundle import Manifest
from godiff_edge.runtime.predictor import Predictor

CLASSES = ("car", 'say "hi" \\ */ ??/', "Fußgänger1\n行人")
OPENCV_HEADERS = Path("/usr/include/opencv4")
BRIDGE = """
#include "detector.hpp"
using namespace godiff_edge;
extern "C" {
const char* class_name(int label) { return kClasses[label]; }
void feed(std::uint8_t* rgb, int width, int height, std::uint8_t* images) {
    letterbox(cv::Mat(height, width, CV_8UC3, rgb), images, 1);
}
int read_out(float* boxes, float* scores, int* labels, int* count, int width, int height, Detection* out) {
    const auto found = detections(boxes, scores, labels, count, {width, height}, 1);
    return std::copy(found.begin(), found.end(), out) - out;
}
}
"""


def manifest(backend="tensorrt", precision="int8", **more_tensors):
    tensors = {
        "images": ((2, 96, 160, 3), "uint8"),
        "boxes": ((2, 20, 4), "float32"),
        "scores": ((2, 20), "float32"),
        "labels": ((2, 20), "int32"),
        "count": ((2,), "int32"),
    } | more_tensors
    return Manifest(
        target="any",
        backend=backend,
        precision=precision,
        family="edge",
        classes=CLASSES,
        input_size=(160, 96),
        batch=2,
        tensors={name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in tensors.items()},
    )


def test_a_tensorrt_bundle_has_a_command_for_each_version(tmp_path):
    write_handoff(tmp_path, manifest())
    assert {path.name for path in tmp_path.iterdir()} == set(HANDOFF_ENTRIES)
    commands = dict(re.findall(r"\| ([\d., ]+) \| `trtexec (.*)` \|", (tmp_path / "HANDOFF.md").read_text()))
    assert "--int8" in commands["8.5, 8.6"] and "--stronglyTyped" not in commands["8.5, 8.6"]
    assert "--stronglyTyped" in commands["10"]
    assert not re.search("--fp16|--int8", commands["10"] + commands["11"])
    assert 'platform: "tensorrt_plan"' in (tmp_path / "config.pbtxt").read_text()


def test_a_cpu_bundle_is_served_by_onnxruntime_and_lists_its_masks(tmp_path):
    write_handoff(tmp_path, manifest("onnxruntime-cpu", masks=((2, 20, 28, 28), "float32")))
    config = (tmp_path / "config.pbtxt").read_text()
    assert 'platform: "onnxruntime_onnx"' in config and "KIND_CPU" in config
    assert 'input { name: "images" data_type: TYPE_UINT8 dims: [2, 96, 160, 3] }' in config
    assert 'output { name: "masks" data_type: TYPE_FP32 dims: [2, 20, 28, 28] }' in config
    assert "trtexec" not in (tmp_path / "HANDOFF.md").read_text()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    if not (shutil.which("g++") and OPENCV_HEADERS.is_dir()):
        pytest.skip("needs g++ and OpenCV's headers (libopencv-imgproc-dev)")
    folder = tmp_path_factory.mktemp("handoff")
    write_handoff(folder, manifest())
    (folder / "bridge.cpp").write_text(BRIDGE)
    flags = f"-std=c++17 -Wall -Wextra -Werror -shared -fPIC -isystem {OPENCV_HEADERS} -o bridge.so"
    subprocess.run(
        ["g++", *flags.split(), "bridge.cpp", "-lopencv_imgproc", "-lopencv_core"], cwd=folder, check=True
    )
    return ctypes.CDLL(str(folder / "bridge.so"))


def test_class_names_stay_text_in_cpp(compiled):
    compiled.class_name.restype = ctypes.c_char_p
    assert tuple(compiled.class_name(label).decode() for label in range(3)) == CLASSES


@pytest.mark.parametrize(
    ("width", "height"), [(160, 96), (320, 192), (1280, 720), (1242, 375), (333, 777), (50, 31), (900, 1)]
)
def test_cpp_feeds_and_reads_the_graph_as_python_does(compiled, width, height):
    rng = np.random.default_rng(width)
    frames = [rng.integers(0, 256, (height, width, 3), np.uint8)] * 2
    predictor = Predictor(None, CLASSES, (160, 96), batch=2)
    images = np.zeros((2, 96, 160, 3), np.uint8)
    compiled.feed(frames[1].ctypes, width, height, images.ctypes)
    assert not images[0].any()
    np.testing.assert_array_equal(images[1], predictor.preprocess(frames)[1])

    corners = rng.uniform(-30, 90, (2, 20, 2))
    outputs = {
        "boxes": np.concatenate([corners, corners + 60], axis=2).astype(np.float32),
        "scores": np.sort(rng.random((2, 20), np.float32))[:, ::-1].copy(),
        "labels": rng.integers(0, 3, (2, 20), np.int32),
        "count": np.array([3, 18], np.int32),
    }
    rows = np.zeros(20, [("box", "f4", 4), ("score", "f4"), ("label", "i4"), ("row", "i4")])
    found = rows[: compiled.read_out(*(o.ctypes for o in outputs.values()), width, height, rows.ctypes)]
    expected = predictor.postprocess(outputs, frames, min_score=0.3)[1]
    assert len(expected) > 0
    np.testing.assert_array_equal(found["box"], expected.boxes)
    np.testing.assert_array_equal(found["score"], expected.scores)
    np.testing.assert_array_equal(found["label"], expected.class_indices)
