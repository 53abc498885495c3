"""What only an NVIDIA GPU can show. `pytest tests/test_cuda.py` runs it; without one, it skips.

For onnxruntime, install the `gpu` extra in place of `cpu`. TensorRT's test is in runtime/tensorrt.
"""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from godiff_edge import load
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample
from godiff_edge.data.scoring import score
from godiff_edge.export.export import export
from godiff_edge.export.profile import Profile
from godiff_edge.runtime.cuda_device import CudaError, Gpu, Stream
from godiff_edge.training.recipe import load_recipe
from godiff_edge.training.train import train
from tests.tiny_models import FAMILIES, tiny_batch, tiny_detector

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture(scope="module")
def scenes(scenes_root):
    return open_dataset(scenes_root / "daytime-sunny" / "train", "train")


def map50(detector, scenes):
    return score(scenes, detector.stream(map(read_sample, scenes.samples))).map50


@pytest.fixture(scope="module")
def cpu_score(edge_run, scenes):
    found = map50(load(edge_run, "torch-cpu"), scenes)
    assert found > 5, "the run finds too little for a comparison to show anything"
    return found


def test_a_run_scores_on_cuda_as_on_the_cpu(edge_run, scenes, cpu_score):
    detector = load(edge_run, f"torch-{DEVICE}")
    assert next(detector.backend.detector.parameters()).device.type == DEVICE
    assert map50(detector, scenes) == pytest.approx(cpu_score, abs=1)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_bundle_scores_on_onnxruntimes_cuda_provider_as_its_run(
    edge_run, scenes, cpu_score, precision, tmp_path, cuda_provider
):
    export(edge_run, Profile(backend="onnxruntime-cuda", precision=precision, batch=3), tmp_path)
    detector = load(tmp_path, f"onnxruntime-{DEVICE}")
    assert detector.backend.details["provider"] == cuda_provider
    assert "placement" not in detector.backend.details, "some operators ran on the CPU"
    assert map50(detector, scenes) == pytest.approx(cpu_score, abs=2)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_training_on_cuda_learns_a_run_that_loads_on_the_cpu(scenes, cpu_score, precision, tmp_path):
    recipe = load_recipe(
        "edge-demo", ["train.steps=240", f"train.device={DEVICE}", f"train.precision={precision}"]
    )
    train(recipe, scenes, tmp_path)
    assert map50(load(tmp_path, "torch-cpu"), scenes) > cpu_score / 2


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_muon_and_a_teacher_learn_on_cuda(scenes, cpu_score, tiny_teacher, precision, tmp_path):
    settings = ["train.steps=240", "train.optimizer=muon", f"teacher.model={tiny_teacher}"]
    settings += [f"train.device={DEVICE}", f"train.precision={precision}"]
    train(load_recipe("edge-demo", settings), scenes, tmp_path)
    assert map50(load(tmp_path, "torch-cpu"), scenes) > cpu_score / 2


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_detects_and_takes_a_half_precision_step_on_cuda(family):
    detector = tiny_detector(family)
    images, targets = tiny_batch()
    with torch.no_grad():
        expected = detector.detect(images)
        found = detector.to(DEVICE).detect(images.to(DEVICE))
    torch.testing.assert_close(found["scores"][:, 0].cpu(), expected["scores"][:, 0], atol=0.02, rtol=0)

    with torch.autocast(DEVICE):
        losses = detector.train()(images.to(DEVICE), [target.to(DEVICE) for target in targets])
    assert all(loss.isfinite() for loss in losses.values())
    sum(losses.values()).backward()
    assert any(weight.grad is not None and weight.grad.any() for weight in detector.parameters())


def test_training_under_a_launcher_goes_through_nccl(scenes_root, tiny_teacher, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    gpus = min(2, torch.cuda.device_count())
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={gpus}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "godiff_edge", "train", "edge-demo"]
    command += ["--data", scenes_root / "daytime-sunny" / "train", "--out", tmp_path / "run"]
    command += ["--set=train.steps=20", "--set=train.optimizer=muon", f"--set=teacher.model={tiny_teacher}"]
    environment = {**os.environ, "NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert "NCCL INFO" in result.stdout + result.stderr
    assert "Warning" not in result.stderr
    assert json.loads((tmp_path / "run" / "run.json").read_text())["results"]["processes"] == gpus


def test_a_recorded_graph_carries_each_new_frame_through_the_gpu_from_any_thread():
    """All that the TensorRT back end asks of the driver, with a copy in the engine's place."""
    pytest.importorskip("cuda.bindings")
    gpu, known = Gpu(), torch.cuda.get_device_properties(0)
    assert (gpu.name, gpu.multiprocessors) == (known.name, known.multi_processor_count)
    assert gpu.capability == f"{known.major}.{known.minor}"
    with gpu.current():
        stream = Stream(gpu)
        source, result = (stream.allocate((1, 384, 640, 3), "uint8") for _ in range(2))

    def enqueue():
        stream.upload(source)
        gpu.call("cuMemcpyDtoDAsync", result.device, source.device, source.host.nbytes, stream.handle)
        stream.download(result)

    def carries(seed):
        with gpu.current():
            source.host[:] = np.random.default_rng(seed).integers(256, size=source.host.shape)
            replay()
            stream.wait()
        return np.array_equal(result.host, source.host)

    with gpu.current():
        with pytest.raises(CudaError, match="CAPTURE"):
            stream.record(stream.wait)  # A capture that fails must leave the stream usable.
        replay = stream.record(enqueue)
    with ThreadPoolExecutor(1) as other_thread:
        assert carries(0) and other_thread.submit(carries, 1).result()
    stream.close()
