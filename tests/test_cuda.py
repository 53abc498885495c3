"""What only an NVIDIA GPU can show. `pytest tests/test_cuda.py` runs it; without one, it skips.

For onnxruntime, install the `gpu` extra in place of `cpu`. TensorRT's test is in runtime/tensorrt.
"""

import pytest

torch = pytest.importorskip("torch")

from godiff_edge import load
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample
from godiff_edge.data.scoring import score
from godiff_edge.export.export import export
from godiff_edge.export.profile import Profile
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
    edge_run, scenes, cpu_score, precision, tmp_path
):
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs the 'gpu' extra")
    export(edge_run, Profile(backend="onnxruntime-cuda", precision=precision, batch=3), tmp_path)
    detector = load(tmp_path, f"onnxruntime-{DEVICE}")
    assert detector.backend.details["provider"] == f"{DEVICE.upper()}ExecutionProvider"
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
