import re
from importlib.metadata import requires

import pytest

import godiff_edge
from godiff_edge import UserError


@pytest.mark.parametrize(
    ("name", "backend", "message"),
    [
        ("absent", None, "does not exist"),
        ("model.onnx", None, "Give the whole folder"),
        (".", None, "neither a finished bundle nor a finished run"),
        (".", "tensort", "Did you mean 'tensorrt'"),
    ],
)
def test_what_cannot_be_loaded_is_named(name, backend, message, tmp_path):
    (tmp_path / "model.onnx").touch()
    with pytest.raises(UserError, match=message):
        godiff_edge.load(tmp_path / name, backend)


def test_only_the_cpu_and_gpu_extras_bring_an_onnxruntime_and_each_brings_one():
    found = [
        re.fullmatch(r'(onnxruntime[\w-]*).*?(?:extra == "(\w+)")?', line) for line in requires("godiff-edge")
    ]
    assert sorted(match.groups() for match in found if match) == [
        ("onnxruntime", "cpu"),
        ("onnxruntime-gpu", "gpu"),
    ]
