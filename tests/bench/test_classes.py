from pathlib import Path

import pytest

from godiff_edge.bench.bench import bench
from godiff_edge.bench.report import read_report
from godiff_edge.bench.suite import Suite
from tests.bench.fakes import CAR, PERSON, detector, picture, write_set


@pytest.fixture
def data(tmp_path):
    return write_set(tmp_path / "night-rainy", [picture()], classes=("Car", "pedestrian"))


def test_an_unknown_class_is_refused_with_the_option_to_type(run, data):
    result = run("bench", "good", "--data", data, "--out", "out")
    assert result.exit_code == 1
    assert "--map pedestrian=person" in result.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("rename", "ap50", "note"),
    [
        ("pedestrian=person", {"Car": 100, "person": 100}, "pedestrian to person"),
        ("person=Pedestrian", {"Car": 100, "pedestrian": 100}, "person to Pedestrian"),
        ("pedestrian=", {"Car": 100}, "pedestrian left out"),
        ("pedestrian=pedestrian", {"Car": 100, "pedestrian": 0}, "cannot find pedestrian"),
        ("Pedestrian=Pedestrian", {"Car": 100, "pedestrian": 0}, "cannot find pedestrian"),
    ],
)
def test_the_map_renames_leaves_out_or_admits_a_miss(run, data, rename, ap50, note):
    result = run("bench", "good", "--data", data, "--out", "out", "--map", rename)
    assert read_report(Path("out")).models[0].domains["night-rainy"].ap50 == ap50
    assert note in result.stdout


def test_a_slip_in_the_map_is_refused(run, data):
    result = run("bench", "good", "--data", data, "--out", "out", "--map", "pedestrain=person")
    assert "Did you mean 'pedestrian'" in result.stderr


def test_classes_merge_and_ignored_regions_follow(tmp_path):
    write_set(tmp_path / "root/night-rainy", [picture()], classes=("van", "rider"))
    write_set(
        tmp_path / "root/dusk-rainy", [picture()], classes=("rider", "car"), boxes=(PERSON, CAR), iscrowd=1
    )
    suite = Suite(class_map={"van": "car", "rider": "person"})
    [model] = bench({"m": detector()}, tmp_path / "root", tmp_path / "out", suite=suite).models
    assert model.domains["night-rainy"].ap50 == {"car": 100, "person": 100}
    assert model.domains["dusk-rainy"].false_alarms_per_frame == 0


def test_numbered_classes_get_the_models_names_suggested(run, tmp_path):
    numbered = write_set(tmp_path / "night", [picture()], classes=("0", "1"))
    assert "--map 0=car --map 1=person" in run("bench", "good", "--data", numbered, "--out", "out").stderr
