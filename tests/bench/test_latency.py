import gc
import threading
from types import SimpleNamespace

import pytest

from godiff_edge.bench import latency
from godiff_edge.bench.machine import describe_machine
from godiff_edge.data.discover import open_dataset
from tests.bench.fakes import detector


def test_stages_are_timed_apart_after_a_warm_up(root, monkeypatch):
    clock, model = SimpleNamespace(now=0.0), detector()

    def takes(seconds, function):
        def slowed(*arguments):
            clock.now += seconds()
            return function(*arguments)

        return slowed

    monkeypatch.setattr(latency, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(latency, "read_sample", takes(lambda: 1, latency.read_sample))
    monkeypatch.setattr(type(model), "preprocess", takes(lambda: 0.001, type(model).preprocess))
    monkeypatch.setattr(type(model), "postprocess", takes(lambda: 0.002, type(model).postprocess))
    model.backend.run = takes(lambda: 0.2 if model.backend.calls < 5 else 0.01, model.backend.run)
    [timed] = latency.timed_passes([model], open_dataset(root / "night-rainy", "test"), warm_up=True)
    summary = latency.summarise(timed.calls)
    stages = (summary.preprocess.max, summary.model.max, summary.postprocess.max, summary.p99, summary.calls)
    assert stages == pytest.approx((1, 10, 2, 13, 20))


def test_nothing_else_runs_while_a_frame_is_timed(root, monkeypatch):
    monkeypatch.setattr(latency, "CHUNK_BYTES", 1)
    model, seen = detector(batch=3), []
    run = model.backend.run

    def watched(images):
        if not gc.isenabled():
            seen.append([thread for thread in threading.enumerate() if "ThreadPool" in thread.name])
        return run(images)

    model.backend.run = watched
    [timed] = latency.timed_passes([model], open_dataset(root / "night-rainy", "test"), warm_up=True)
    assert seen == [[]] * 7
    assert [len(found) for found in timed.detections] == [2, 1] * 10
    assert gc.isenabled()


def test_percentiles():
    summary = latency.summarise([(0, n / 1000, 0) for n in range(101)])
    assert (summary.p50, summary.p95, summary.p99, summary.max) == pytest.approx((50, 95, 99, 100))


def fake_machine(tmp_path, monkeypatch, files, programs):
    for name, text in (
        files | {f"bin/{name}": f"#!/bin/sh\nprintf '{out}'" for name, out in programs.items()}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return describe_machine(tmp_path)


def test_a_jetson_tells_its_power_mode_and_clocks(tmp_path, monkeypatch):
    files = {
        "proc/device-tree/model": "NVIDIA Jetson AGX Orin Developer Kit\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n",
        "sys/class/devfreq/17000000.gpu/cur_freq": "612000000\n",
        "sys/class/devfreq/15340000.vic/cur_freq": "115200000\n",
    }
    programs = {
        "nvpmodel": "NV Power Mode: MODE_30W\n2\n",
        "nvidia-smi": "Orin (nvgpu), 540.4.0" + ", [N/A]" * 6,
    }
    facts = fake_machine(tmp_path, monkeypatch, files, programs)
    expected = {
        "Board": "NVIDIA Jetson AGX Orin Developer Kit",
        "Jetson Linux": "36.4.3",
        "Driver": "540.4.0",
    }
    assert facts.items() >= (expected | {"Power mode": "MODE_30W", "GPU clock": "612 MHz"}).items()
    assert "GPU power limit" not in facts


def test_a_workstation_tells_its_gpus(tmp_path, monkeypatch):
    line = "Tesla T4, 550.54, 70.00 W, 585 MHz, 1590 MHz, 5000 MHz, 310 MiB, 41\n"
    facts = fake_machine(tmp_path, monkeypatch, {}, {"nvidia-smi": line * 2})
    assert (facts["GPU"], facts["GPU clock"]) == ("Tesla T4; Tesla T4", "585 MHz; 585 MHz")
    assert "Power mode" not in facts
