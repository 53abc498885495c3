"""The rewrites of a graph, on small graphs, against onnxruntime's result for the original."""

from itertools import islice

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from godiff_edge.export.cpu_layout import lay_out_for_cpu
from godiff_edge.export.equalisation import equalise
from godiff_edge.export.fp16 import Fp16
from godiff_edge.export.graph import Graph
from godiff_edge.export.int8 import Int8
from godiff_edge.export.rounding import round_weights
from godiff_edge.export.sensitivity import most_sensitive
from godiff_edge.export.tensorrt_rules import tensorrt_faults
from tests.export.graphs import graph_of, result

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 16, 24, 3), np.uint8)
SIGNATURE = "(uint8[2, 16, 24, 3] images) => (float[2, 4, ?, ?] y)"
PIXELS = """
    f = Cast<to=1>(images)
    t = Transpose<perm=[0, 3, 1, 2]>(f)
    c = Sub(t, mean)
    x = Div(c, std)
"""
NORMALISATION = {
    "mean": np.reshape([124.0, 116, 104], (1, 3, 1, 1)),
    "std": np.reshape([58.0, 57, 60], (1, 3, 1, 1)),
}


def trunk(kernel=3, stride=2, outlier=1.0):
    """A stem, a residual block with a grouped convolution, an upsampling and a head."""
    rng, pad = np.random.default_rng(1), (kernel - 1) // 2
    gains = np.array([outlier, *[1.0] * 7])
    body = f"""{PIXELS}
        stem = Conv<strides=[{stride}, {stride}], pads=[{pad}, {pad}, {pad}, {pad}]>(x, w0, b0)
        a = Relu(stem)
        inner = Conv<pads=[1, 1, 1, 1], group=2>(a, w1, b1)
        sum = Add(inner, a)
        b = Relu(sum)
        up = Resize<mode="nearest", coordinate_transformation_mode="asymmetric",
                    nearest_mode="floor">(b, , two)
        y = Conv(up, w2, b2)
    """
    read = np.repeat(gains.reshape(2, 4), 4, 0)[..., None, None]
    return graph_of(
        SIGNATURE,
        body,
        **NORMALISATION,
        w0=rng.normal(0, 1 / kernel, (8, 3, kernel, kernel)) * gains[:, None, None, None],
        b0=rng.normal(size=8) * gains,
        w1=rng.normal(0, 0.1, (8, 4, 3, 3)) * gains[:, None, None, None] / read,
        b1=rng.normal(size=8) * gains,
        two=[1.0, 1, 2, 2],
        w2=rng.normal(size=(4, 8, 1, 1)) / gains[:, None, None],
        b2=rng.normal(size=4),
    )


def error(lowered, graph):
    expected = result(graph, IMAGES)
    return np.sqrt(np.mean((result(lowered, IMAGES) - expected) ** 2)) / expected.std()


@pytest.mark.parametrize(("kernel", "stride"), [(7, 2), (3, 2), (3, 1), (4, 4), (2, 2), (6, 2), (1, 1)])
def test_the_cpu_layout_computes_the_same_for_any_stem(kernel, stride):
    graph = trunk(kernel, stride)
    rewritten = lay_out_for_cpu(graph)
    assert {"Cast", "Div", "Resize"}.isdisjoint(node.op_type for node in rewritten.nodes)
    assert error(rewritten, graph) < 1e-5


@pytest.mark.parametrize("for_cpu", [True, False])
def test_equalising_keeps_the_function_and_rescues_an_outlier_channel(for_cpu):
    graph = trunk(outlier=200)
    even = equalise(graph, [IMAGES])
    assert error(even, graph) < 1e-5
    assert error(Int8(graph, [IMAGES], for_cpu).lower(()), graph) > 0.2
    assert error(Int8(even, [IMAGES], for_cpu).lower(()), graph) < 0.08


def test_a_map_that_something_else_reads_is_not_rescaled():
    body = f"{PIXELS} a = Conv(x, w0) \n b = Conv(a, w1) \n s = Sigmoid(a) \n y = Mul(b, s)"
    rng = np.random.default_rng(0)
    graph = graph_of(
        SIGNATURE, body, **NORMALISATION, w0=rng.normal(size=(4, 3, 1, 1)), w1=rng.normal(size=(4, 4, 1, 1))
    )
    assert error(equalise(graph, [IMAGES]), graph) == 0


def test_the_amx_form_gives_the_same_result():
    rng = np.random.default_rng(0)
    body = f"{PIXELS} a = Conv(x, w0) \n b = Conv<pads=[1, 1, 1, 1]>(a, w1) \n y = Conv(b, w2)"
    shapes = {"w0": (128, 3, 1, 1), "w1": (8, 128, 3, 3), "w2": (4, 8, 1, 1)}
    graph = graph_of(
        SIGNATURE, body, **NORMALISATION, **{name: rng.normal(size=s) for name, s in shapes.items()}
    )
    plain, shifted = (Int8(graph, [IMAGES], True, amx).lower(()) for amx in (False, True))
    assert (shifted.constants["b/weight/zero"] == -1).all()
    assert error(shifted, plain) < 2e-3


@pytest.mark.parametrize("amx", [False, True])
@pytest.mark.parametrize("channels", [7, 128])
def test_integer_kernels_never_saturate(channels, amx):
    """Large weights of one sign on bright inputs: the worst case on an x86 CPU without VNNI."""
    rng = np.random.default_rng(0)
    body = f"{PIXELS} a = Conv(x, w0, b0) \n b = Conv<pads=[1, 1, 1, 1]>(a, w1) \n y = Conv(b, w2)"
    signs = np.array([1, -1] * 4)[:, None, None, None]
    weights = {
        "w0": rng.normal(0, 0.1, (channels, 3, 1, 1)),
        "b0": np.full(channels, 5.0),
        "w1": signs * rng.uniform(0.8, 1, (8, channels, 3, 3)),
        "w2": rng.normal(size=(4, 8, 1, 1)),
    }
    graph = graph_of(SIGNATURE, body, **NORMALISATION, **weights)
    lowered = Int8(graph, [IMAGES], True, amx).lower(())
    pairs = np.moveaxis(lowered.constants["b/weight"], 1, -1).reshape(8, -1)[:, : channels * 9 // 2 * 2]
    assert np.abs(pairs.reshape(8, -1, 2).sum(-1, dtype=int)).max() <= 128
    assert error(lowered, graph) < 0.03


def test_rounding_errors_cancel_within_a_kernel_and_on_average():
    rng = np.random.default_rng(0)
    weight, bias, means = (rng.normal(size=shape).astype(np.float32) for shape in ((6, 5, 3, 3), 6, 5))
    weight[0] *= 1e-12  # A dead channel with a live bias.
    rounded = round_weights(weight, bias, means, input_scale=0.01, for_cpu=False)
    steps = weight / rounded.scales[:, None, None, None] - rounded.levels
    assert np.abs(steps).max() < 1 and np.median(np.abs(steps.sum((2, 3)))) < 0.35
    restored = rounded.levels.sum((2, 3)) * rounded.scales[:, None]
    np.testing.assert_allclose(restored @ means + rounded.bias, weight.sum((2, 3)) @ means + bias, atol=1e-4)
    assert np.abs(rounded.bias / rounded.scales / 0.01).max() < 2**31


@pytest.mark.parametrize(
    "norm",
    [
        "n = LayerNormalization(a, gain)",
        """m = ReduceMean<axes=[-1]>(a)
           d = Sub(a, m)
           q = Mul(d, d)
           v = ReduceMean<axes=[-1]>(q)
           s = Sqrt(v)
           n = Div(d, s)""",
    ],
)
def test_fp16_survives_a_norm_whose_input_is_near_300(norm):
    from onnx.reference import ReferenceEvaluator  # Unlike onnxruntime on a CPU, it really computes in FP16.

    rng = np.random.default_rng(0)
    graph = graph_of(
        "(uint8[2, 16, 24, 3] images) => (float[2, 16, 24, 4] y)",
        f"f = Cast<to=1>(images) \n a = MatMul(f, w0) \n {norm} \n y = MatMul(n, w1)",
        w0=rng.normal(size=(3, 8)),
        w1=rng.normal(size=(8, 4)),
        gain=np.ones(8),
    )
    lowered = Fp16(graph, [IMAGES]).lower(())
    assert {lowered.element_type(layer.output[0]) for layer in lowered.layers} == {onnx.TensorProto.FLOAT16}
    assert tensorrt_faults(lowered) == []
    found = ReferenceEvaluator(lowered.model()).run(None, {"images": IMAGES})[0]
    np.testing.assert_allclose(found, result(graph, IMAGES), atol=0.03)


def test_a_layer_that_would_overflow_fp16_stays_in_fp32():
    lowered = Fp16(trunk(outlier=1e4), [IMAGES]).lower(())
    assert lowered.element_type("stem") == onnx.TensorProto.FLOAT and "stem/fp16" not in lowered.types


def test_onnxruntimes_default_quantisation_breaks_tensorrts_rules_and_ours_does_not(tmp_path):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        batches = iter([{"images": IMAGES}])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(trunk().model(), tmp_path / "float.onnx")
    quantize_static(tmp_path / "float.onnx", tmp_path / "default.onnx", Reader())
    faults = " ".join(tensorrt_faults(Graph.of(onnx.load(tmp_path / "default.onnx"))))
    assert "zero point must be 0" in faults and "a bias must stay in floats" in faults
    assert tensorrt_faults(Int8(trunk(), [IMAGES], for_cpu=False).lower(())) == []
    assert "must be signed" in " ".join(tensorrt_faults(Int8(trunk(), [IMAGES], for_cpu=True).lower(())))


@pytest.mark.parametrize(
    ("signature", "body", "fault"),
    [
        ("(float[5000] x) => (float[3840] y)", "y, i = TopK(x, k)", "under 3840"),
        (
            "(uint8[2, 3] x) => (float[3, 2] y)",
            "t = Transpose(x) \n y = Cast<to=1>(t)",
            "uint8 can only be cast",
        ),
        ("(float[4] x) => (int64[4] y)", "y = Cast<to=7>(x)", "int64"),
        ("(int32[4] x) => (int32[4] y)", "y = Clip(x)", "only floats"),
        ("(float[n] x) => (float[n] y)", "y = Relu(x)", "not fixed"),
        ("(float[4] x) => (int32[1, ?] y)", "i = NonZero(x) \n y = Cast<to=6>(i)", "depends on the data"),
        ("(float[4] x) => (float[?] y)", "y = Unique(x)", "not known to run"),
        ("(float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y)", 'y = Resize<mode="cubic">(x, , two)', "cubic"),
        ("(float16[1, 1, 2, 2] x) => (float16[1, 1, 1, 2] y)", "y = GridSample(x, x)", "FP32 grid"),
        ("(float16[2, 2] x) => (float16[2, 2] y)", "y = LayerNormalization(x, x)", "overflows"),
    ],
)
def test_each_tensorrt_rule_is_caught(signature, body, fault):
    assert fault in " ".join(tensorrt_faults(graph_of(signature, body, k=[3840], two=[1.0, 1, 2, 2])))


def test_the_search_finds_culprits_in_a_few_trials():
    harm = {f"layer{index}": 0.001 for index in range(100)} | {"layer17": 0.3, "layer80": 0.5}
    trials = []

    def distortion(layers):
        trials.append(layers)
        return sum(harm[name] for name in layers)

    assert list(islice(most_sensitive(list(harm), distortion), 2)) == ["layer80", "layer17"]
    assert len(trials) <= 28
    assert sorted(most_sensitive(list(harm), distortion)) == sorted(harm)
