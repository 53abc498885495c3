"""Which device and precision a training uses."""

import ctypes
import platform
from datetime import timedelta

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState, is_initialized

from godiff_edge.errors import UserError
from godiff_edge.training.recipe import Schedule

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def create_accelerator(schedule: Schedule) -> Accelerator:
    if schedule.device == "cuda" and not torch.cuda.is_available():
        raise UserError("train.device is cuda, but torch finds no CUDA device.")
    on_cuda = schedule.device != "cpu" and torch.cuda.is_available()
    if on_cuda:
        torch.backends.cudnn.benchmark = True
    else:
        _keep_freed_memory()
    wanted = "cuda" if on_cuda else "cpu"
    if is_initialized() and AcceleratorState().device.type != wanted:
        raise UserError(
            f"This process has already trained on {AcceleratorState().device.type}, and accelerate keeps to "
            f"one device. Train on {wanted} in a new process."
        )
    # The other processes wait while the first one validates.
    patience = InitProcessGroupKwargs(timeout=timedelta(hours=6))
    # Autocast is ours, not accelerate's, whose precision is fixed for the life of the process.
    return Accelerator(cpu=not on_cuda, mixed_precision="no", kwargs_handlers=[patience])


def choose_precision(schedule: Schedule, device: torch.device) -> torch.dtype:
    """Half precision where the hardware has it; where it is emulated, it is slower than FP32."""
    on_cuda = device.type == "cuda"
    if schedule.precision == "fp16" and not on_cuda:
        raise UserError("train.precision is fp16, which needs a CUDA device. On a CPU, choose bf16 or fp32.")
    if schedule.precision != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[schedule.precision]
    if on_cuda:
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, to be faulted in again next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
