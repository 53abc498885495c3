"""The peers' ONNX graphs for detector_speed.py, each made by its own project's exporter and then kept.

They have random weights, so that nothing is downloaded. That changes no convolution's time, and where weights
do decide the work, the choice here favours the peer.
"""

import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from sys import stderr
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.letterbox import resize
from godiff_edge.files import atomic

Inputs = Sequence[NDArray[np.float32]]  # Each [1, 3, H, W], in 0..1.


def yolo(cache: Path, inputs: Inputs) -> Path:
    """YOLO26n as `export(format="onnx")` writes it."""
    height, width = inputs[0].shape[2:]
    path = cache / f"yolo26n-{width}x{height}.onnx"
    if not path.exists():
        with (
            TemporaryDirectory() as scratch,
            redirect_stdout(stderr),
            atomic(path) as partial,
            patch.dict(os.environ),  # ultralytics sets OMP_NUM_THREADS=1, which later sessions would obey.
        ):
            os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=scratch)
            from ultralytics import YOLO

            model = YOLO("yolo26n.yaml")
            _settle_norms(model.model, inputs)
            model.model.pt_path = str(Path(scratch, "yolo26n.pt"))  # Decides where the export goes.
            shutil.move(model.export(format="onnx", imgsz=(height, width)), partial)
    return path


def yolo_int8(cache: Path, inputs: Inputs) -> Path:
    """Every operator quantised, decoding too: onnxruntime's fastest form, though not its most accurate."""
    source = yolo(cache, inputs)
    path = source.with_stem(f"{source.stem}-int8")
    if not path.exists():
        from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

        class Frames(CalibrationDataReader):
            remaining = iter(inputs[:4])

            def get_next(self):
                return next(({"images": frame} for frame in self.remaining), None)

        with atomic(path) as partial:
            quantize_static(source, partial, Frames(), per_channel=True, activation_type=QuantType.QUInt8)
    return path


def yolo_fp16(cache: Path, inputs: Inputs) -> Path:
    """By the converter that ultralytics itself uses on a CPU."""
    source = yolo(cache, inputs)
    path = source.with_stem(f"{source.stem}-fp16")
    if not path.exists():
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        with atomic(path) as partial:
            onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), partial, "protobuf")
    return path


def detr(frames: Sequence[NDArray[np.uint8]]) -> Callable[[int], object]:
    """The model alone in FP32, with its COCO weights: the one peer that is downloaded, and not exported."""
    import torch
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    inputs = [torch.from_numpy(resize(frame, 960, 540)).permute(2, 0, 1)[None] / 255 for frame in frames]
    return torch.inference_mode()(lambda index: model(inputs[index]))


def faster_rcnn(cache: Path, inputs: Inputs, classes: int, proposals: int) -> Path:
    """torchvision's R50-FPN by the one exporter that takes it. Its default is 1,000 proposals."""
    height, width = inputs[0].shape[2:]
    path = cache / f"faster-rcnn-r50-{width}x{height}-{classes}-classes-{proposals}-proposals.onnx"
    if not path.exists():
        import torch
        from torchvision.models.detection import fasterrcnn_resnet50_fpn

        torch.manual_seed(0)
        model = fasterrcnn_resnet50_fpn(
            weights_backbone=None,
            num_classes=classes + 1,
            min_size=min(height, width),
            max_size=max(height, width),
            rpn_post_nms_top_n_test=proposals,
        )
        _settle_norms(model.backbone, inputs)
        with torch.no_grad(), warnings.catch_warnings(), atomic(path) as partial:
            warnings.simplefilter("ignore")
            # Untrained, every class would pass the threshold and slow its suppression. Now hardly any does.
            model.roi_heads.box_predictor.cls_score.bias[0] = 10
            example = (torch.from_numpy(inputs[0]),)
            torch.onnx.export(
                model.eval(), example, partial, dynamo=False, opset_version=17, input_names=["images"]
            )
    return path


def _settle_norms(module, inputs: Inputs) -> None:
    """Give batch norms real statistics. Without, values fade to denormals, which slow a CPU down."""
    import torch

    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.from_numpy(inputs[0]))
    module.eval()
