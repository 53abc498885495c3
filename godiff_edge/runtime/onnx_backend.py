"""onnxruntime on the CPU or on CUDA. Left to itself it falls back to the CPU in silence; here it cannot."""

import logging
import os
import sys
from contextlib import redirect_stdout
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from godiff_edge.errors import UserError, require_extra
from godiff_edge.runtime.bundle import INPUT_NAME
from godiff_edge.runtime.predictor import Outputs

logger = logging.getLogger(__name__)

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def session_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Errors only.
    # onnxruntime does not read the variable that limits torch and NumPy. 0 is one thread a core.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    # Idle workers would otherwise spin on the cores that decode and resize the next frame.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


class OnnxBackend:
    def __init__(self, model: Path | bytes, device: str = "cpu", *, integer_kernels: bool = True) -> None:
        """An INT8 graph that was not made for a CPU needs `integer_kernels` off, and then computes in floats.

        Its weights use all 8 bits, and the kernels of an x86 CPU without VNNI saturate on those.
        """
        self.name = f"onnxruntime-{device}"
        require_extra("gpu" if device == "cuda" else "cpu", f"The {self.name} back end")
        import onnxruntime

        source = model if isinstance(model, bytes) else str(model)
        options = session_options()
        self.details = {"onnxruntime": onnxruntime.__version__}
        if device == "cuda":
            self.session = self._open_on_cuda(source)
        else:
            if not integer_kernels:
                options.add_session_config_entry("session.disable_quant_qdq", "1")
            self.session = _open(source, options, _CPU)
            self.details["threads"] = str(options.intra_op_num_threads or "one a core")
        self.details["provider"] = self.session.get_providers()[0]
        self.output_names = [output.name for output in self.session.get_outputs()]

    def run(self, images: NDArray[np.uint8]) -> Outputs:
        values = self.session.run(self.output_names, {INPUT_NAME: images})
        return dict(zip(self.output_names, values, strict=True))

    def _open_on_cuda(self, source: str | bytes) -> Any:
        import onnxruntime

        if all(any(distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
            raise UserError(
                "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. "
                'Run: pip uninstall onnxruntime onnxruntime-gpu && pip install ".[gpu]"'
            )
        if _CUDA not in onnxruntime.get_available_providers():
            raise UserError(
                "The onnxruntime-cuda back end needs onnxruntime's CUDA provider, and this build has none. "
                'On a machine with an NVIDIA GPU, run: pip uninstall onnxruntime && pip install ".[gpu]". '
                "To run on the CPU, pass --backend onnxruntime-cpu."
            )
        if hasattr(onnxruntime, "preload_dlls"):  # From 1.21: finds the CUDA libraries that pip installed.
            with redirect_stdout(sys.stderr):  # It prints its complaints, and standard output is for results.
                onnxruntime.preload_dlls()
        # With TF32 an FP32 graph is not computed in FP32. Before 1.18 the option is unknown, and an error.
        has_switch = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 18)
        provider = (_CUDA, {"use_tf32": "0"} if has_switch else {})
        self.details["tf32"] = "off" if has_switch else "allowed"
        strict = session_options()
        strict.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            return _open(source, strict, provider)
        except UserError:
            # Either CUDA does not start, which fails again here, or single operators have no CUDA kernel.
            session = _open(source, session_options(), provider)
        logger.warning("onnxruntime runs some of this graph's operators on the CPU, and the rest on CUDA.")
        self.details["placement"] = "some operators on the CPU"
        return session


def _open(source: str | bytes, options: Any, provider: str | tuple[str, dict[str, str]]) -> Any:
    import onnxruntime

    wanted = provider if isinstance(provider, str) else provider[0]
    try:
        session = onnxruntime.InferenceSession(source, options, providers=[provider], enable_fallback=0)
    except Exception as error:  # Its exceptions share no narrower base.
        raise UserError(f"onnxruntime cannot load the graph on {wanted}: {error}") from None
    session.disable_fallback()
    if session.get_providers()[0] != wanted:
        raise UserError(
            f"onnxruntime could not start {wanted}, and would have run on the CPU. Check that nvidia-smi "
            "shows a GPU, and that CUDA and cuDNN are the versions that this onnxruntime-gpu needs. "
            'On a PC, this installs them: pip install "onnxruntime-gpu[cuda,cudnn]"'
        )
    return session
