"""A target profile. Free of torch and NumPy, so that a wrong one is refused at once."""

from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from godiff_edge.settings import Settings

_PRECISIONS = {
    "onnxruntime-cpu": ("fp32", "int8"),
    "onnxruntime-cuda": ("fp32", "fp16"),
    "tensorrt": ("fp32", "fp16", "int8"),
}


def cpu_flags() -> frozenset[str]:
    """This CPU's instruction sets, among other words. Empty except on Linux."""
    description = Path("/proc/cpuinfo")
    return frozenset(description.read_text().split() if description.exists() else ())


class Calibration(Settings):
    frames: int = Field(8, ge=1)  # In the source domain, and again in each rendered weather.


class GateSettings(Settings):
    max_loss: float = Field(0.5, ge=0, le=100)  # Points of AP50 that a domain may lose, beyond chance.
    frames: int = Field(200, ge=1)  # The most that are scored as they are.
    weather_frames: int = Field(64, ge=1)  # The most that are scored in each rendered weather.
    max_float_share: float = Field(0.5, ge=0, lt=1)  # Of the layers, the most that the search leaves in FP32.


class Profile(Settings):
    backend: Literal["onnxruntime-cpu", "onnxruntime-cuda", "tensorrt"]
    precision: Literal["fp32", "fp16", "int8"]
    batch: int = Field(1, ge=1, le=64)
    float_layers: tuple[str, ...] = ()  # Patterns of layer names that stay in FP32.
    amx: bool | Literal["auto"] = "auto"  # Whether the target CPU has Intel AMX; auto: as this one.
    calibration: Calibration = Calibration()
    gate: GateSettings = GateSettings()

    @property
    def for_cpu(self) -> bool:
        return self.backend == "onnxruntime-cpu"

    @model_validator(mode="after")
    def _backend_has_precision(self) -> "Profile":
        if self.precision not in _PRECISIONS[self.backend]:
            choices = " or ".join(_PRECISIONS[self.backend])
            raise ValueError(f"{self.backend} has no fast {self.precision}. Set precision to {choices}.")
        return self
