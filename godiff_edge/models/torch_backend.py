"""A detector in torch, behind the same Predictor as an exported one."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from godiff_edge.errors import UserError
from godiff_edge.models.detector import Detector
from godiff_edge.models.run import WEIGHTS_FILE, RunInfo
from godiff_edge.runtime.predictor import Outputs, Predictor


class TorchBackend:
    def __init__(self, detector: Detector, device: torch.device) -> None:
        self.device = device
        self.detector = detector.to(device).eval()
        self.name = f"torch-{device.type}"
        self.details = {"torch": str(torch.__version__), "threads": str(torch.get_num_threads())}
        if device.type == "cuda":
            self.details["gpu"] = torch.cuda.get_device_name(device)

    @torch.inference_mode()
    def run(self, images: NDArray[np.uint8]) -> Outputs:
        with _without_tf32():
            outputs = self.detector.detect(torch.from_numpy(images).to(self.device))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}


@contextmanager
def _without_tf32() -> Iterator[None]:
    """cuDNN rounds a convolution's inputs to 10 bits by default, and a run is the FP32 reference."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:  # Training, which validates through here, keeps the faster default.
        convolutions.fp32_precision = before


def torch_predictor(detector: Detector, info: RunInfo, device: str | torch.device = "cpu") -> Predictor:
    device = torch.device(device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UserError("The torch-cuda back end was asked for, but torch finds no CUDA device.")
    return Predictor(
        TorchBackend(detector, device),
        info.classes,
        info.model.input_size,
        threshold=info.threshold,
        source_domain=info.source_domain,
        category_ids=info.category_ids,
        model_hash=info.files.get(WEIGHTS_FILE, ""),
    )
