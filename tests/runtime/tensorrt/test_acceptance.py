"""What a board must pass. To run it on real TensorRT, with a bundle exported for a tensorrt target:

    GODIFF_EDGE_BUNDLE=path/to/bundle pytest tests/runtime/tensorrt/test_acceptance.py -k real

Once the variable is set nothing is skipped: a missing GPU or library is a failure.
"""

import gc
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from godiff_edge import load
from godiff_edge.data.letterbox import PAD_VALUE
from godiff_edge.runtime.agreement import TOLERANCES, compare
from godiff_edge.runtime.bundle import read_bundle, read_probe


@pytest.fixture(params=["8.6.1", "10.3.0", "11.4.0.106", "real"])
def fresh_bundle(request, tmp_path, stand_in, make_bundle):
    if request.param != "real":
        stand_in(request.param)
        return make_bundle()
    if not os.environ.get("GODIFF_EDGE_BUNDLE"):
        pytest.skip("real TensorRT is tested when GODIFF_EDGE_BUNDLE names a bundle")
    without_engines = shutil.ignore_patterns("engines")
    return shutil.copytree(os.environ["GODIFF_EDGE_BUNDLE"], tmp_path / "copy", ignore=without_engines)


def test_an_engine_builds_agrees_with_the_cpu_and_is_cached(fresh_bundle, caplog):
    """One test, because a real build takes minutes."""
    manifest = read_bundle(fresh_bundle)
    probe = read_probe(fresh_bundle, manifest)["images"]
    batches = [probe, np.full_like(probe, PAD_VALUE), probe[:, :, ::-1].copy(), probe // 4 * 3, probe]
    on_cpu = load(fresh_bundle, "onnxruntime-cpu").backend
    expected = [on_cpu.run(images) for images in batches]
    assert expected[0]["count"].any(), "the probe has no detections, so agreement would show nothing"

    def check(backend):
        with ThreadPoolExecutor(2) as threads:  # Neither is the thread that loaded the engine.
            results = list(threads.map(backend.run, batches))
        for wanted, found in zip(expected, results, strict=True):
            agreement = compare(wanted, found, TOLERANCES[manifest.precision], manifest.min_score)
            assert agreement.holds, str(agreement)
        assert not np.array_equal(results[0]["scores"], results[1]["scores"]), "the outputs are stale"
        assert backend.details["cuda_graph"] == "yes"
        return backend.engine_path

    engine = check(load(fresh_bundle, "tensorrt").backend)
    gc.collect()
    assert engine.parent == fresh_bundle / "engines"

    built_at = engine.stat().st_mtime_ns
    assert check(load(fresh_bundle, "tensorrt").backend).stat().st_mtime_ns == built_at

    engine.write_bytes(engine.read_bytes()[:-100])
    assert check(load(fresh_bundle, "tensorrt").backend) == engine
    assert f"{engine} is truncated" in caplog.text
