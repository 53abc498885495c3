from types import SimpleNamespace

import numpy as np
import pytest

from godiff_edge.runtime.onnx_backend import OnnxBackend

onnxruntime = pytest.importorskip("onnxruntime")
CUDA = "CUDAExecutionProvider"


@pytest.fixture
def asked_for(monkeypatch):
    """Makes CUDA seem to start, and lists the providers that sessions ask for."""
    asked = []

    def session(source, options, providers, **more):
        asked.extend(providers)
        return SimpleNamespace(disable_fallback=list, get_outputs=list, get_providers=lambda: [CUDA])

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("no cuDNN"), raising=False)
    return asked


@pytest.mark.parametrize(
    ("version", "options", "tf32"), [("1.17.3", {}, "allowed"), ("1.18.0", {"use_tf32": "0"}, "off")]
)
def test_cuda_gets_only_the_options_that_its_version_knows(asked_for, monkeypatch, version, options, tf32):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    assert OnnxBackend(b"", "cuda").details["tf32"] == tf32
    assert asked_for == [(CUDA, options)]


def test_the_search_for_cuda_keeps_off_standard_output(asked_for, capsys):
    OnnxBackend(b"", "cuda")
    assert capsys.readouterr() == ("", "no cuDNN\n")


def test_export_checks_an_int8_graph_for_tensorrt_as_it_is_written():
    """Large weights of one sign on bright inputs, which saturate an x86 CPU's kernels without VNNI."""
    pytest.importorskip("onnx")
    pytest.importorskip("scipy")
    from godiff_edge.export.int8 import Int8
    from godiff_edge.export.lowering import try_graph
    from tests.export.graphs import graph_of, result

    rng = np.random.default_rng(0)
    images = rng.integers(200, 256, (1, 8, 8, 3), np.uint8)
    graph = graph_of(
        "(uint8[1, 8, 8, 3] images) => (float[1, 4, 8, 8] y)",
        """f = Cast<to=1>(images)
           x = Transpose<perm=[0, 3, 1, 2]>(f)
           a = Conv(x, w0)
           b = Conv(a, w1)
           y = Conv(b, w2)""",
        w0=rng.uniform(0.8, 1, (16, 3, 1, 1)),
        w1=rng.uniform(0.8, 1, (16, 16, 1, 1)),
        w2=rng.uniform(0.8, 1, (4, 16, 1, 1)),
    )
    lowered = Int8(graph, [images], for_cpu=False).lower(())
    unchecked = SimpleNamespace(outputs=lambda *_: None, agreement=lambda *_: None)
    backend = try_graph(lowered, "int8", 1, unchecked, None).backend
    np.testing.assert_allclose(backend.run(images)["y"], result(graph, images), rtol=0.02)
