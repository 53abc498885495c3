import json
import os
import shutil
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from godiff_edge.cli import main
from godiff_edge.cli.data import command
from godiff_edge.data import protocol
from godiff_edge.data.drawing import draw_boxes
from godiff_edge.data.images import read_image
from godiff_edge.errors import UserError
from tests.bench.fakes import picture, write_set
from tests.data import writers
from tests.data.writers import FRAMES, Frame, change, put


def data(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def test_counts_as_json(tmp_path):
    writers.coco(tmp_path / "Night_Rainy")
    (summary,) = json.loads(data(tmp_path, "--json").stdout)["datasets"]
    wanted = {
        "name": "night-rainy",
        "format": "coco",
        "images": 3,
        "boxes": {"car": 1, "person": 1, "truck": 1},
    }
    wanted |= {"sizes": {"small": 2, "medium": 1, "large": 0}, "domains": {"night-rainy": 3}, "problems": []}
    assert {key: summary[key] for key in wanted} == wanted


def test_every_problem_is_named(tmp_path):
    writers.coco(tmp_path / "train")
    path = writers.coco(tmp_path / "val", [*FRAMES, Frame("d")])
    images = tmp_path / "val/images"
    (images / "a.jpg").write_bytes((images / "a.jpg").read_bytes()[:1500])
    writers.put_images(images, [Frame("b", size=(32, 24)), Frame("extra")])
    shutil.copy(tmp_path / "train/images/a.jpg", images / "c.jpg")
    (images / "d.jpg").unlink()
    line = next(number for number, text in enumerate(path.read_text().splitlines(), 1) if "d.jpg" in text)
    output = data(tmp_path).stdout
    for part in [
        f"{path}, line {line}: the image d.jpg is missing",
        f"{images / 'a.jpg'}: can't be read as an image",
        f"{images / 'b.jpg'}: the image is 32x24, but its labels are for 64x48",
        f"/train, as {tmp_path / 'train/images/a.jpg'}",
        f"{images} has 1 more image(s)",
        "problems 4",
    ]:
        assert part in output


def test_two_formats_are_both_counted_with_the_way_to_choose(tmp_path):
    writers.voc(tmp_path, labels=".", images=".")
    writers.yolo(tmp_path, labels=".", images=".")
    checkup = json.loads(data(tmp_path, "--json").stdout)
    assert [(s["format"], s["images"], s["problems"]) for s in checkup["datasets"]] == [
        ("voc", 3, []),
        ("yolo", 3, []),
    ]
    (note,) = checkup["notes"]
    assert "a.xml" in note and "a.txt" in note


def test_a_broken_set_fails_the_command_but_hides_no_other(tmp_path):
    writers.coco(tmp_path / "fog")
    put(writers.coco(tmp_path / "night"), "{")
    result = data(tmp_path)
    assert "daytime-foggy" in result.stdout
    assert isinstance(result.exception, UserError) and "not valid JSON" in str(result.exception)


def test_a_download_of_dwd_is_compared_with_its_counts(tmp_path, monkeypatch):
    root = tmp_path / "Night_rainy/night_rainy/VOC2007"
    path = writers.voc(root)
    put(root / "ImageSets/Main/train.txt", "a\nb\nc\n")
    assert "images 3, not 2,494; bus 0, not 248; bike 0, not 121; car 1, not 21,655" in data(tmp_path).stdout
    monkeypatch.setitem(protocol._DWD_COUNTS, ("night-rainy", "train"), (3, (0, 0, 1, 0, 1, 0, 1)))
    assert "the counts are those of" in data(tmp_path).stdout
    change(path, "car", "tram")
    assert "car 0, not 1; tram 1, not 0" in data(tmp_path).stdout


def test_the_contact_sheet_never_goes_into_the_set(tmp_path):
    writers.voc(tmp_path / "set")
    before = sorted((tmp_path / "set").rglob("*"))
    assert "only reads" in str(data(tmp_path / "set", "--out", tmp_path / "set/look").exception)
    assert data(tmp_path / "set", "--out", tmp_path / "look").exit_code == 0
    assert read_image(tmp_path / "look/contact-sheet.jpg").shape[1] > 3 * 480
    assert json.loads((tmp_path / "look/data.json").read_text())["datasets"][0]["images"] == 3
    assert sorted((tmp_path / "set").rglob("*")) == before


def test_names_stay_text(tmp_path):
    change(writers.coco(tmp_path), '"car"', '"\\u001b[2Jcar"')
    assert "\\x1b[2Jcar 1" in data(tmp_path).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    labels = writers.yolo(tmp_path / "set").parent
    put(labels / f"{name}.txt", "0 .5 .5 .1 .1\n")
    (tmp_path / "set").rename(tmp_path / name)
    [summary] = json.loads(data(tmp_path / name, "--json", "--out", tmp_path / "out").stdout)["datasets"]
    assert summary["name"] == r"caf\xe9"
    assert [problem["message"] for problem in summary["problems"]] == [r"the image caf\xe9 is missing."]


def test_the_next_command_validates_where_it_can(scenes_root, tmp_path):
    for path, validates in ((scenes_root, True), (scenes_root / "daytime-sunny/train", False)):
        printed = CliRunner().invoke(main, ["data", str(path), "--out", str(tmp_path), "--overwrite"]).stdout
        assert (f"--val {path}" in printed) == validates


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    data = write_set(tmp_path / "set", [picture()], classes=("自転車", "car"))
    assert "\\u81ea" in CliRunner(charset="cp1252").invoke(main, ["data", str(data)]).stdout


def test_captions_in_any_script_can_be_told_apart():
    box = np.array([[20, 30, 60, 60]], np.float32)
    assert not np.array_equal(*(draw_boxes(picture(), box, [name]) for name in ("自転車", "歩行者")))
