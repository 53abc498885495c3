"""What the ONNX parser's source and NvInfer.h refuse beyond their operator tables, and the stand-in takes."""

import pytest

pytest.importorskip("onnx")

from godiff_edge.export.tensorrt_rules import tensorrt_faults
from tests.export.graphs import graph_of

FIVE_AXES = "(float[2, 2, 2, 2, 2] x) => (float[1, 2, 2, 2, 2] y)"
SQUARE = "(float[2, 2] x) => (float[2, 2] y)"


def faults(signature, body):
    return " ".join(tensorrt_faults(graph_of(signature, body, one=[1], first=[0], two=[1.0, 1, 2, 2])))


@pytest.mark.parametrize(
    ("signature", "body", "fault"),
    [
        ("(float[65536, 1] x, float[32768] z) => (float[65536, 32768] y)", "y = Add(x, z)", "2^31"),
        ("(float[1,1,1,1,1,1,1,1] x) => (float[1,1,1,1,1,1,1,1,1] y)", "y = Unsqueeze(x, first)", "8 axes"),
        ("(uint8[4] x) => (int32[4] y)", "y = Cast<to=6>(x)", "cast to floats"),
        (SQUARE, "b = Cast<to=2>(x) \n y = Cast<to=1>(b)", "inputs and outputs"),
        (FIVE_AXES, "y, i = TopK<axis=0>(x, one)", "last four"),
        (FIVE_AXES, "y, i = TopK<axis=-5>(x, one)", "last four"),
        (SQUARE, 'y = Einsum<equation="...i,...i->...i">(x, x)', "ellipsis"),
        ("(float16[2, 2] x) => (float16[2, 2] y)", "y = Gemm<alpha=0.5>(x, x)", "alpha"),
        (
            "(float[1, 1, 3, 3] x) => (float[1, 1, 1, 1] y)",
            "y = MaxPool<kernel_shape=[2, 2], dilations=[2, 2]>(x)",
            "dilated",
        ),
        (
            "(float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y)",
            'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, , two)',
            "crop",
        ),
    ],
)
def test_export_refuses_it(signature, body, fault):
    assert fault in faults(signature, body)


@pytest.mark.parametrize("body", ['y = Einsum<equation="ij, jk -> ik">(x, x)', "y = Gemm<alpha=0.5>(x, x)"])
def test_the_forms_that_tensorrt_takes_pass(body):
    assert not faults(SQUARE, body)
