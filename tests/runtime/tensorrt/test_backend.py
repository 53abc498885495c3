import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from godiff_edge import UserError, load
from godiff_edge.files import write_description
from godiff_edge.runtime.bundle import MANIFEST_FILE, TensorSpec, read_bundle
from tests.runtime.tensorrt.fake_cuda import CUresult

FRAME = np.kron(np.array([[[0], [250]], [[0], [0]]], np.uint8), np.ones((32, 32, 3), np.uint8))


def finds_the_bright_cell(detector):
    return detector(FRAME).boxes.tolist() == [[32, 0, 64, 32]]


def names(flags):
    return {flag.name for flag in flags}


@pytest.mark.parametrize("version", ["10.3.0", "11.4.0.106"])
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_newer_versions_take_precision_from_the_graph(stand_in, make_bundle, version, precision):
    state = stand_in(version)
    detector = load(make_bundle(precision=precision))
    [(network, config)] = state.builds
    assert (network._flags, config._flags) == ({"STRONGLY_TYPED"}, set())
    assert (detector.precision, detector.backend.details["tensorrt"]) == (precision, version)
    assert finds_the_bright_cell(detector)


def test_version_8_may_use_fp16_only_where_the_graph_does(stand_in, bundle):
    state = stand_in("8.6.1")
    load(bundle)
    [(network, config)] = state.builds
    assert network._flags == {"EXPLICIT_BATCH"}
    assert names(config._flags) == {"FP16", "OBEY_PRECISION_CONSTRAINTS"}
    pinned = {layer.get_output(0).name for layer in network._layers if hasattr(layer, "precision")}
    assert pinned == {"planes", "scaled", "flat", "scores", "boxes", "found"}


def test_version_8_is_told_of_int8(stand_in, make_bundle):
    state = stand_in("8.6.1")
    load(make_bundle(precision="int8"))
    assert names(state.builds[0][1]._flags) == {"INT8"}


def test_a_frame_costs_one_graph_launch(stand_in, bundle, driver):
    stand_in()
    detector = load(bundle)
    driver.calls.clear()
    assert finds_the_bright_cell(detector)
    assert set(driver.calls) == {
        "cuCtxPushCurrent",
        "cuGraphLaunch",
        "cuStreamSynchronize",
        "cuCtxPopCurrent",
    }


def test_an_engine_that_cannot_be_captured_runs_and_says_so(stand_in, bundle):
    state = stand_in()
    state.breaks_capture = True
    detector = load(bundle)
    assert finds_the_bright_cell(detector)
    assert detector.backend.details["cuda_graph"] == "no"
    state.refuses_to_run = True
    with pytest.raises(UserError, match=r"could not run the engine.*illegal memory access"):
        detector(FRAME)


def test_a_wrong_engine_is_refused_and_nothing_of_it_is_kept(stand_in, bundle, tmp_path, driver):
    stand_in().box_error = 5
    with pytest.raises(UserError, match="wrong detections on tensorrt"):
        load(bundle)
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".engine", ".timings")]
    gc.collect()
    assert not driver.live


@pytest.mark.parametrize("stage", ["parser_error", "build_error"])
def test_a_failed_build_gives_tensorrts_reason(stand_in, bundle, stage):
    setattr(stand_in(), stage, "No implementation for node /head/TopK")
    with pytest.raises(UserError, match=r"TensorRT 10\.3\.0 could not .*model\.onnx: .*node /head/TopK"):
        load(bundle)


def test_an_engine_that_would_overrun_the_buffers_is_refused(stand_in, bundle):
    stand_in()
    manifest = read_bundle(bundle)
    manifest.tensors["boxes"] = TensorSpec(shape=(2, 2, 4), dtype="float32")
    write_description(bundle / MANIFEST_FILE, manifest)
    with pytest.raises(UserError, match=r"'boxes' is \(\(2, 3, 4\)"):
        load(bundle)


def test_a_short_batch_is_not_broadcast(stand_in, bundle):
    stand_in()
    with pytest.raises(UserError, match=r"takes uint8 \(2, 32, 32, 3\)"):
        load(bundle).backend.run(np.zeros((1, 32, 32, 3), np.uint8))


def test_gpu_memory_is_released_with_the_detector(stand_in, bundle, driver):
    stand_in()
    detector = load(bundle)
    assert driver.live
    del detector
    assert not driver.live


@pytest.mark.parametrize(
    ("module", "remedy"), [("tensorrt", "--system-site-packages"), ("cuda.bindings", r"\.\[tensorrt\]")]
)
def test_a_missing_library_is_named(stand_in, bundle, monkeypatch, module, remedy):
    stand_in()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=remedy):
        load(bundle)


def test_an_old_version_and_a_missing_gpu_are_named(stand_in, bundle, driver):
    stand_in("8.5.2.2")
    with pytest.raises(UserError, match=r"8\.6 or newer, and this is 8\.5\.2\.2"):
        load(bundle)
    stand_in()
    driver.failing["cuInit"] = CUresult.CUDA_ERROR_NO_DEVICE
    with pytest.raises(UserError, match=r"no usable NVIDIA GPU.*CUDA_ERROR_NO_DEVICE"):
        load(bundle)


def test_the_engine_file_is_what_tensorrt_made_and_no_more(stand_in, bundle):
    stand_in()
    engine = load(bundle).backend.engine_path.read_bytes()
    assert engine.startswith(b"ftrt") and engine.endswith((bundle / "model.onnx").read_bytes())


def test_each_version_and_gpu_has_its_own_engine(stand_in, bundle, driver):
    for version, multiprocessors in [("10.3.0", 16), ("8.6.1", 16), ("10.3.0", 8)]:
        state, driver.multiprocessors = stand_in(version), multiprocessors
        load(bundle), load(bundle)
        assert len(state.builds) == 1
    assert len(list(bundle.glob("engines/*.engine"))) == 3


@pytest.mark.parametrize("damage", ["flipped", "empty", "no engine", "no description", "bad description"])
def test_a_damaged_cache_is_rebuilt(stand_in, bundle, damage):
    state = stand_in()
    engine = load(bundle).backend.engine_path
    whole, description = engine.read_bytes(), engine.with_name(f"{engine.name}.json")
    {
        "flipped": lambda: engine.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])),
        "empty": lambda: engine.write_bytes(b""),
        "no engine": engine.unlink,
        "no description": description.unlink,
        "bad description": lambda: description.write_text("{"),
    }[damage]()
    assert finds_the_bright_cell(load(bundle))
    assert (len(state.builds), engine.read_bytes()) == (2, whole)


def test_an_engine_that_no_longer_loads_is_rebuilt_by_name(stand_in, bundle, caplog):
    state = stand_in()
    engine = load(bundle).backend.engine_path
    state.build_number += 1
    assert finds_the_bright_cell(load(bundle))
    assert caplog.text.count(f"{engine} is not used") == 1


def test_a_lack_of_memory_is_no_reason_to_rebuild(stand_in, bundle, driver):
    state = stand_in()
    load(bundle)
    driver.failing["cuMemAlloc"] = CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(UserError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        load(bundle)
    assert len(state.builds) == 1


def test_bundles_share_a_timing_cache_unless_it_is_damaged_or_refused(stand_in, make_bundle, user_cache):
    state = stand_in()
    load(make_bundle("first")), load(make_bundle("second", "int8"))
    [timings] = user_cache.glob("*.timings")
    assert timings.read_bytes() == b"timed;timed;"
    timings.write_bytes(b"tim")
    load(make_bundle("third"))
    assert timings.read_bytes() == b"timed;"
    state.refuses_timings = True
    load(make_bundle("fourth"))
    assert timings.read_bytes() == b"timed;"


def test_a_read_only_bundle_uses_its_own_engine_or_the_users_cache(stand_in, bundle, user_cache, monkeypatch):
    stand_in("8.6.1")
    shipped = load(bundle).backend.engine_path
    before = sorted(bundle.rglob("*"))
    # Not chmod, which does not bind root.
    monkeypatch.setattr(os, "access", lambda path, mode: bundle not in path.parents)
    assert load(bundle).backend.engine_path == shipped

    state = stand_in("10.3.0")
    assert load(bundle).backend.engine_path.parent == load(bundle).backend.engine_path.parent == user_cache
    assert (len(state.builds), sorted(bundle.rglob("*"))) == (1, before)

    state = stand_in("11.4.0.106")
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        load(bundle)
    assert not state.builds


def test_loads_at_the_same_time_build_once(stand_in, bundle):
    state = stand_in()
    with ThreadPoolExecutor(4) as threads:
        assert all(map(finds_the_bright_cell, threads.map(load, [bundle] * 4)))
    assert len(state.builds) == 1
