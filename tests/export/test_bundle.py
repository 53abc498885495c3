"""Loading what export wrote: whole, on the back end that was asked for, or not at all."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

import godiff_edge
from godiff_edge import UserError
from godiff_edge.cli import main
from godiff_edge.files import hash_file
from godiff_edge.runtime import onnx_backend

without_cuda = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(),
    reason="needs the CPU build of onnxruntime",
)


@pytest.fixture
def bundle(fp32_bundle, tmp_path):
    return shutil.copytree(fp32_bundle, tmp_path / "bundle")


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_graph_itself_says_how_to_feed_it(fp32_bundle):
    session = godiff_edge.load(fp32_bundle).backend.session
    described = json.loads(session.get_modelmeta().custom_metadata_map["godiff-edge"])
    assert described["preprocessing"]["fit"] == "letterbox" and described["input_size"] == [320, 192]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest["preprocessing"].update(fit="stretch"), "fit='stretch'"),
        (lambda manifest: manifest["preprocessing"].update(gamma=2.2), "gamma=2.2"),
        (lambda manifest: manifest.update(batch=2), "no longer describes its graph"),
        (lambda manifest: manifest.update(version=2), "Upgrade"),
    ],
)
def test_a_manifest_that_cannot_be_obeyed_is_refused(edit, message, bundle):
    edit_manifest(bundle, edit)
    with pytest.raises(UserError, match=message):
        godiff_edge.load(bundle)


def test_a_truncated_graph_is_refused(bundle):
    (bundle / "model.onnx").write_bytes((bundle / "model.onnx").read_bytes()[:-100])
    with pytest.raises(UserError, match="truncated"):
        godiff_edge.load(bundle)


def test_a_back_end_that_gives_other_boxes_than_the_probes_is_refused(bundle):
    path = bundle / "probe" / "boxes.bin"
    (np.fromfile(path, np.float32) + 12).tofile(path)
    edit_manifest(bundle, lambda manifest: manifest["files"].update({"probe/boxes.bin": hash_file(path)}))
    with pytest.raises(UserError, match="gives wrong detections on onnxruntime-cpu"):
        godiff_edge.load(bundle)


@without_cuda
def test_cuda_without_a_gpu_gives_an_error_and_no_report(fp32_bundle, scenes_root, tmp_path):
    arguments = ["bench", fp32_bundle, "--data", scenes_root, "--out", tmp_path / "r", "--backend", "cuda"]
    answer = CliRunner().invoke(main, list(map(str, arguments)))
    assert answer.exit_code == 1 and "CUDA provider" in answer.stderr
    assert not (tmp_path / "r").exists()


@without_cuda
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_that_is_listed_but_does_not_start_is_an_error(fp32_bundle, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    with pytest.raises(UserError, match="would have run on the CPU"):
        godiff_edge.load(fp32_bundle, "onnxruntime-cuda")


def test_both_onnxruntimes_at_once_are_named(fp32_bundle, monkeypatch):
    monkeypatch.setattr(onnx_backend, "distributions", lambda name: [name])
    with pytest.raises(UserError, match="both installed"):
        godiff_edge.load(fp32_bundle, "onnxruntime-cuda")


@without_cuda
def test_a_gpu_bundle_runs_on_the_cpu_only_when_asked_and_then_says_so(tiny_run, export_to):
    folder = export_to(tiny_run("edge"), "cuda-fp16")
    with pytest.raises(UserError, match="CUDA provider"):
        godiff_edge.load(folder)
    assert godiff_edge.load(folder, "cpu").precision == "fp16 (emulated)"


def test_a_model_is_refused_by_a_back_end_that_it_does_not_suit(edge_run, int8_bundle):
    for folder, backend, message in [
        (int8_bundle, "tensorrt", "--target tensorrt-fp16"),
        (int8_bundle, "cuda", "--target cuda-fp16"),
        (int8_bundle, "torch-cpu", "is a bundle"),
        (edge_run, "onnxruntime-cpu", "is a run"),
    ]:
        with pytest.raises(UserError, match=message):
            godiff_edge.load(folder, backend)


def test_a_bundle_never_stands_in_for_a_newer_run(edge_run, fp32_bundle, tiny_run, tmp_path):
    for folder in (edge_run, fp32_bundle):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    assert godiff_edge.load(tmp_path).backend.name == "onnxruntime-cpu"
    shutil.copytree(tiny_run("edge"), tmp_path, dirs_exist_ok=True)
    with pytest.raises(UserError, match="a bundle of other weights"):
        godiff_edge.load(tmp_path)
    assert godiff_edge.load(tmp_path, "torch-cpu").backend.name == "torch-cpu"
