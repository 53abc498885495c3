import numpy as np
import pytest

torch = pytest.importorskip("torch")

from godiff_edge.models.torch_backend import TorchBackend


def test_a_run_detects_without_tf32_and_leaves_the_setting_as_it_was():
    convolutions, seen = torch.backends.cudnn.conv, []

    class Detector(torch.nn.Module):
        def detect(self, images):
            seen.append(convolutions.fp32_precision)
            return {}

    TorchBackend(Detector(), torch.device("cpu")).run(np.zeros((1, 32, 32, 3), np.uint8))
    assert (seen, convolutions.fp32_precision, torch.backends.cudnn.allow_tf32) == (["ieee"], "tf32", True)
