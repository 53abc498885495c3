"""What loading any of the stage's models has in common: the device, the precision, and the error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from godiff_edge.errors import UserError
from godiff_edge.generation.job import Team, accelerate_state

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_device() -> torch.device:
    if Team.join().size > 1:
        return accelerate_state().device
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.float32 if device.type == "cpu" else torch.float16
    if precision == "fp16" and device.type == "cpu":
        raise UserError("precision is fp16, which needs a GPU. On a CPU, choose bf16 or fp32.")
    return _DTYPES[precision]


@contextmanager
def loading(what: str, name: str, option: str) -> Iterator[None]:
    """Turn a failure to fetch or read weights into a message. `option` is how a user names another model."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The hub client, pickle, safetensors and each library all have their own.
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
        if Path(name).exists():
            raise UserError(
                f"{name} can't be loaded as {what} ({cause}). Name another with {option}."
            ) from None
        raise UserError(
            f"The weights of {what}, '{name}', are neither on this disk nor to be had from the Hugging Face "
            f"hub ({cause}). Download them on a machine that reaches the hub, and pass {option}."
        ) from None
