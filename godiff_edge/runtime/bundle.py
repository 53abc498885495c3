"""A bundle on disk: manifest.json, model.onnx, and a probe input with the outputs that it must give."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveInt

from godiff_edge.data.letterbox import PAD_VALUE
from godiff_edge.errors import UserError
from godiff_edge.files import Description, check_hashes, read_description
from godiff_edge.runtime.agreement import TOLERANCES, compare
from godiff_edge.runtime.predictor import Backend

MANIFEST_FILE = "manifest.json"
MODEL_FILE = "model.onnx"
PROBE_FOLDER = "probe"
INPUT_NAME = "images"
OUTPUT_NAMES = ("boxes", "scores", "labels", "count", "masks")


class Preprocessing(BaseModel):
    """What the caller does to a frame. The defaults describe `data.letterbox`."""

    model_config = ConfigDict(extra="allow")  # So that a step unknown here is refused, not dropped.

    colour: str = "RGB"
    layout: str = "NHWC"
    fit: str = "letterbox"
    anchor: str = "top-left"
    resize: str = "halve-then-bilinear"
    pad_value: int = PAD_VALUE


class TensorSpec(BaseModel):
    shape: tuple[PositiveInt, ...]
    dtype: Literal["uint8", "int32", "float32"]


class Manifest(Description):
    format: str = "godiff-edge bundle"
    version: int = 1
    target: str  # The profile's name.
    backend: Literal["onnxruntime-cpu", "onnxruntime-cuda", "tensorrt"]  # The one that the graph is made for.
    precision: Literal["fp32", "fp16", "int8"]
    family: str
    classes: tuple[str, ...]
    category_ids: tuple[int | str, ...] | None = None
    source_domain: str | None = None
    threshold: float = 0.3
    min_score: float = 0.02  # The graph drops what scores less.
    input_size: tuple[PositiveInt, PositiveInt]  # Width, height.
    batch: PositiveInt = 1
    opset: int = 17
    preprocessing: Preprocessing = Preprocessing()
    tensors: dict[str, TensorSpec]  # The graph's input, then its outputs.
    float_layers: tuple[str, ...] = ()  # Left at a higher precision to keep the accuracy.
    checks: dict[str, Any] = {}  # What export measured.
    profile: dict[str, Any] = {}  # As resolved, with every default.
    inputs: dict[str, str] = {}  # The hashes of the run's weights and of the data.
    versions: dict[str, str] = {}
    files: dict[str, str] = {}  # Name to hash.


def probe_file(tensor: str) -> str:
    """Raw little-endian values in C order, which trtexec and a C++ caller read as they are."""
    return f"{PROBE_FOLDER}/{tensor}.bin"


def read_bundle(folder: Path) -> Manifest:
    """The manifest of a bundle whose files are whole, and which this version can feed correctly."""
    path = folder / MANIFEST_FILE
    manifest = read_description(path, Manifest)
    ours = Preprocessing().model_dump()
    for step, value in manifest.preprocessing.model_dump().items():
        if ours.get(step) != value:
            raise UserError(
                f"{path} asks for the preprocessing {step}={value!r}, which this godiff-edge cannot do. "
                "Upgrade godiff-edge, or export again."
            )
    width, height = manifest.input_size
    images = manifest.tensors.get(INPUT_NAME)
    if (
        images is None
        or images.shape != (manifest.batch, height, width, 3)
        or MODEL_FILE not in manifest.files
    ):
        raise UserError(f"{path} was altered: it no longer describes its graph. Export again.")
    check_hashes(folder, manifest.files)
    return manifest


def read_probe(folder: Path, manifest: Manifest) -> dict[str, NDArray[Any]]:
    """The probe's `images`, and the outputs that the graph gave for them at export."""
    return {
        name: np.fromfile(folder / probe_file(name), spec.dtype).reshape(spec.shape)
        for name, spec in manifest.tensors.items()
    }


def check_probe(backend: Backend, folder: Path, manifest: Manifest) -> None:
    """Refuse a back end that does not find what the same graph found at export."""
    expected = read_probe(folder, manifest)
    found = backend.run(expected.pop(INPUT_NAME))
    agreement = compare(expected, found, TOLERANCES[manifest.precision], manifest.min_score)
    if not agreement.holds:
        raise UserError(
            f"{folder} gives wrong detections on {backend.name}: on the bundle's probe, {agreement}. "
            "Try another precision, or another version of the back end."
        )
