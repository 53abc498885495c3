from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from godiff_edge.bench.bench import bench
from godiff_edge.bench.report import read_report
from godiff_edge.bench.suite import Suite
from godiff_edge.data.images import write_image
from godiff_edge.errors import UserError
from godiff_edge.weather.corruptions import CORRUPTIONS, corrupt
from tests.bench.fakes import detector, picture, write_set

SOME = Suite(corruptions={"enabled": True, "names": ["gaussian_noise", "contrast"], "severities": [1, 5]})


@pytest.fixture
def data(tmp_path):
    return write_set(tmp_path / "streets", [picture(), picture(120, 90)])


def test_the_whole_protocol(run, data):
    result = run("bench", "good", "--data", data, "--corruptions", "--out", "out")
    [model] = read_report(Path("out")).models
    assert model.corruptions.complete
    for score in model.corruptions.map50, model.corruptions.coco_ap:
        assert list(score.cells) == list(CORRUPTIONS)
        assert all(list(cells) == [1, 2, 3, 4, 5] for cells in score.cells.values())
        assert score.clean == 100
        assert 0 < score.mpc < 100
        assert score.mpc == pytest.approx(fmean(v for cells in score.cells.values() for v in cells.values()))
        assert score.mpc == pytest.approx(np.average(list(score.groups.values()), weights=[3, 4, 4, 4]))
        assert score.rpc == pytest.approx(score.mpc)
        assert score.mpc_interval[0] < score.mpc < score.mpc_interval[1]
    assert model.corruptions.map50.cells["contrast"][1] == 100
    assert model.corruptions.map50.cells["contrast"][5] == 0
    assert model.mpc == model.corruptions.map50.mpc
    assert "frost is our own" in result.stdout
    assert sorted(path.name for path in Path("out").iterdir()) == ["report.html", "report.json", "report.md"]


def test_only_the_source_is_corrupted_and_mpc_stays_the_weathers(root, tmp_path):
    report = bench({"a": detector(), "b": detector(batch=3)}, root, tmp_path, suite=SOME)
    assert report.models[0].corruptions.domain == "daytime-sunny"
    assert report.models[0].mpc_over == ["night-rainy", "daytime-foggy"]
    assert report.comparisons[0].corruption_mpc.interval == (0, 0)
    assert any("Only 4 of" in note for note in report.notes)


def test_an_interrupted_run_keeps_its_finished_cells(data, tmp_path, monkeypatch):
    made = []

    def recorded(image, name, severity, seed):
        if (name, severity) == stop_at:
            raise KeyboardInterrupt
        made.append((name, severity))
        return corrupt(image, name, severity, seed)

    whole = bench({"m": detector()}, data, tmp_path / "whole", suite=SOME)
    monkeypatch.setattr("godiff_edge.bench.corruption_runs.corrupt", recorded)
    stop_at = ("contrast", 5)
    with pytest.raises(KeyboardInterrupt):
        bench({"m": detector()}, data, tmp_path / "out", suite=SOME)
    assert not (tmp_path / "out/report.json").exists()
    with pytest.raises(UserError, match="unfinished work"):
        bench({"m": detector(blind_below=100)}, data, tmp_path / "out", suite=SOME)

    stop_at = None
    made.clear()
    resumed = bench({"m": detector()}, data, tmp_path / "out", suite=SOME)
    assert made == [("contrast", 5)] * 2
    assert resumed.models[0].corruptions == whole.models[0].corruptions


def test_images_corrupted_beforehand(run, data):
    for cell, image in {"fog/1": picture(), "Motion-Blur/3": picture(0, 255)}.items():
        Path("stored", cell, "city").mkdir(parents=True)
        for index in range(2):
            write_image(Path("stored", cell, "city", f"frame{index}.bmp"), image)
    result = run("bench", "good", "--data", data, "--corrupted", "stored", "--out", "out")
    corruptions = read_report(Path("out")).models[0].corruptions
    assert corruptions.map50.cells == {"motion_blur": {3: 50}, "fog": {1: 100}}
    assert "Only 2 of" in result.stdout

    Path("stored/fog/1/city/frame1.bmp").unlink()
    assert "frame1.png" in run("bench", "good", "--data", data, "--corrupted", "stored", "--out", "o").stderr
    assert "no corruption/" in run("bench", "good", "--data", data, "--corrupted", ".", "--out", "o").stderr
    assert not Path("o").exists()


def test_refuses_what_cannot_be_scored(run, data, tmp_path):
    result = run(
        "bench", "good", "--data", data, "--corruptions", "--set", "corruptions.names=[fogg]", "--out", "o"
    )
    assert "Did you mean 'fog'" in result.stderr
    write_set(tmp_path / "bare", [picture()], boxes=[])
    assert "need labelled" in run("bench", "good", "--data", "bare", "--corruptions", "--out", "o").stderr


def test_one_stored_image_does_not_stand_in_for_two_namesakes(run, data):
    labels = data / "annotations.json"
    (data / "images/rear").mkdir()
    (data / "images/frame1.png").rename(data / "images/rear/frame0.png")
    labels.write_text(labels.read_text().replace("frame1.png", "rear/frame0.png"))
    Path("stored/fog/1").mkdir(parents=True)
    write_image(Path("stored/fog/1/frame0.png"), picture())
    assert "exactly one" in run("bench", "good", "--data", data, "--corrupted", "stored", "--out", "o").stderr


def test_a_lone_target_weather_keeps_its_mpc(root, tmp_path):
    [model] = bench({"model": detector()}, root / "night-rainy", tmp_path, suite=SOME).models
    assert model.mpc_over == ["night-rainy"] and model.corruptions.domain == "night-rainy"
