import json
import shutil
from pathlib import Path

import pytest

from godiff_edge.bench.bench import bench
from godiff_edge.bench.report import read_report
from godiff_edge.bench.suite import Suite
from godiff_edge.errors import UserError
from tests.bench.fakes import CAR, detector, picture, write_set

HALF_FOUND = 100 * 6 / 11  # Full precision up to recall 0.5.
NIGHT = (100 + HALF_FOUND) / 2


def only_model(data, out, model=None, **suite):
    return bench({"model": model or detector()}, data, out, suite=Suite(**suite)).models[0]


def test_the_command_writes_the_report_of_the_contract(run, root):
    result = run("bench", "good", "--data", root, "--out", "out")
    assert result.exit_code == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["report.html", "report.json", "report.md"]
    [model] = json.loads(Path("out/report.json").read_text())["models"]
    assert (model["name"], model["mpc"]) == ("good", pytest.approx((NIGHT + 100) / 2))
    assert list(model["domains"]) == ["daytime-sunny", "night-rainy", "daytime-foggy"]
    assert model["domains"]["daytime-sunny"]["map50"] == 100  # Its test split: the other is all black.
    night = model["domains"]["night-rainy"]
    assert night["ap50"] == pytest.approx({"car": 100, "person": HALF_FOUND})
    assert night["map50_interval"][0] < night["map50"] == pytest.approx(NIGHT)
    assert night["map50_interval"][1] > night["map50"]
    assert 0 < night["latency_ms"]["p50"] <= night["latency_ms"]["p95"] <= night["latency_ms"]["p99"]
    for text in result.stdout, Path("out/report.md").read_text():
        assert all(word in text for word in ["77.3", "88.6", "VOC07", "fake", "Postprocessing", "54.5"])
    assert "Next: godiff-edge predict good" in result.stdout


def test_figures_at_the_working_threshold(tmp_path):
    # Only the cars are labelled. One is too dim to act on; two people are false alarms, and one is too dim.
    data = write_set(
        tmp_path / "set", [picture(), picture(car=50), picture(person=50), picture(255, 0)], boxes=[CAR]
    )
    [result] = only_model(data, tmp_path / "out").domains.values()
    assert (result.precision, result.recall, result.false_alarms_per_frame) == (60, 75, 0.5)
    assert result.ap50 == {"car": 100}
    assert result.coco_ap_by_size == {"small": 100, "medium": None, "large": None}
    assert result.classes["car"].too_few_boxes
    worst, second = result.worst_frames
    assert (worst.file, second.file) == ("frame1.png", "frame0.png")
    assert [(mark.label, mark.box) for mark in worst.misses] == [("car", CAR)]
    assert [mark.label for mark in worst.false_alarms] == ["person"]


@pytest.mark.parametrize(
    ("trained_on", "source", "targets"),
    [
        ("night-rainy", None, ["daytime-sunny", "daytime-foggy"]),
        ("my-fleet", None, ["night-rainy", "daytime-foggy"]),
        ("dusk-rainy", None, ["daytime-sunny", "night-rainy", "daytime-foggy"]),
        ("daytime-sunny", "daytime-foggy", ["daytime-sunny", "night-rainy"]),
    ],
)
def test_mpc_leaves_out_the_source(root, tmp_path, trained_on, source, targets):
    assert only_model(root, tmp_path, detector(source_domain=trained_on), source=source).mpc_over == targets


def test_a_short_last_batch_is_padded_and_not_scored(root, tmp_path):
    single, eight = bench({"1": detector(), "8": detector(batch=8)}, root, tmp_path).models
    assert eight.mpc == single.mpc
    assert [model.domains["night-rainy"].latency_ms.calls for model in (single, eight)] == [20, 3]


def test_no_detections_give_zero_and_no_labels_give_not_available(run, tmp_path):
    write_set(tmp_path / "root/night-rainy", [picture(0, 0)])
    write_set(tmp_path / "root/dusk-rainy", [picture()], boxes=[])
    write_set(tmp_path / "root/daytime-foggy", [picture()], iscrowd=1)
    result = run("bench", "good", "--data", "root", "--out", "out")
    [model] = read_report(Path("out")).models
    scores = {name: (one.map50, one.false_alarms_per_frame) for name, one in model.domains.items()}
    assert scores == {"night-rainy": (0, 0), "dusk-rainy": (None, 2), "daytime-foggy": (None, 0)}
    assert (model.mpc, model.mpc_over) == (0, ["night-rainy"])
    assert "n/a" in next(line for line in result.stdout.splitlines() if "dusk-rainy" in line)


def test_bare_images_give_latency_alone(root, tmp_path):
    shutil.copytree(root / "night-rainy/images", tmp_path / "drive")
    model = only_model(tmp_path / "drive", tmp_path / "out")
    result = model.domains["drive"]
    assert (model.mpc, result.map50, result.false_alarms_per_frame) == (None, None, None)
    assert result.latency_ms.calls == 20


def test_broken_labels_are_not_taken_for_none(tmp_path):
    data = write_set(tmp_path / "set", [picture()])
    (data / "annotations.json").write_text('{"images": [')
    with pytest.raises(UserError, match=r"annotations\.json"):
        only_model(data, tmp_path / "out")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:200])])
def test_a_missing_or_cut_off_image_is_named_and_nothing_is_written(tmp_path, damage):
    data = write_set(tmp_path / "set", [picture()] * 3)
    damage(data / "images/frame1.png")
    with pytest.raises(UserError, match=r"frame1\.png"):
        only_model(data, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("ids", [(0, 1), (2, 1), (90, 17)])
def test_category_ids_do_not_matter(tmp_path, ids):
    data = write_set(tmp_path / "night-rainy", [picture()], ids=ids)
    assert only_model(data, tmp_path / "out").mpc == 100


def test_keeps_earlier_results_and_stays_out_of_the_data(run, root):
    run("bench", "good", "--data", root, "--out", "out")
    before = Path("out/report.json").read_bytes()
    assert "--overwrite" in run("bench", "weak", "--data", root, "--out", "out").stderr
    assert Path("out/report.json").read_bytes() == before
    assert run("bench", "weak", "--data", root, "--out", "out", "--overwrite").exit_code == 0
    assert read_report(Path("out")).models[0].name == "weak"
    assert "only reads" in run("bench", "good", "--data", root, "--out", root / "night-rainy/out").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["good"], "Give --data"),
        (["good", "--data", "nowhere"], "nowhere"),
        (["nowhere.json"], "does not exist"),
        (["good", "--map", "pedestrian"], "OLD=NEW"),
        (["good", "--suite", "dwdd"], "Did you mean 'dwd'"),
        (["good", "--set", "gates.max_p99=3"], "Did you mean 'gates.max_p99_ms'"),
    ],
)
def test_wrong_input_gets_one_message(run, words, message):
    result = run("bench", *words, "--out", "out")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert not Path("out").exists()


def test_synthetic_scenes_are_called_so(tmp_path):
    from godiff_edge.data.scenes import CLASSES, write_scenes

    write_scenes(tmp_path / "scenes", 2)
    only_model(tmp_path / "scenes", tmp_path / "out", detector(classes=CLASSES))
    for name in "report.json", "report.md", "report.html":
        assert "only that the pipeline works" in (tmp_path / "out" / name).read_text()


def test_models_are_compared_in_pairs(run, root):
    result = run("bench", "good", "weak", "--data", root, "--out", "out")
    [pair] = read_report(Path("out")).comparisons
    assert (pair.model, pair.reference) == ("weak", "good")
    # Each model's own interval at night is wide, but they make the same mistakes.
    assert (pair.domains["night-rainy"].points, pair.domains["night-rainy"].interval) == (0, (0, 0))
    assert pair.domains["daytime-foggy"].points == pytest.approx(NIGHT - 100)
    assert pair.mpc.interval[0] < pair.mpc.points < pair.mpc.interval[1] < 0
    assert "worse" in result.stdout


def test_names_tell_models_and_back_ends_apart(run, root):
    run("bench", "a/good", "b/good", "weak", "weak", "--data", root, "--out", "one")
    assert [model.name for model in read_report(Path("one")).models] == [
        "a/good",
        "b/good",
        "weak",
        "weak #2",
    ]
    run("bench", "good", "--backend", "cpu", "--backend", "cuda", "--data", root, "--out", "two")
    assert [model.name for model in read_report(Path("two")).models] == ["good (cpu)", "good (cuda)"]


def test_reports_from_two_boards_stand_side_by_side(run, root, monkeypatch):
    shutil.copytree(root, "copy")
    for board, model, data in [("orin", "good", root), ("thor", "weak", "copy")]:
        monkeypatch.setattr("godiff_edge.bench.measure.describe_machine", lambda name=board: {"Board": name})
        run("bench", model, "--data", data, "--out", board)
    run("bench", "good", "weak", "--data", root, "--out", "together")
    result = run("bench", "orin", "thor/report.json", "--out", "both")
    report = read_report(Path("both"))
    assert [(m.name, m.machine["Board"]) for m in report.models] == [
        ("good (orin)", "orin"),
        ("weak (thor)", "thor"),
    ]
    assert report.comparisons[0].mpc == read_report(Path("together")).comparisons[0].mpc
    assert "different machines" in result.stdout


def test_scores_on_other_frames_are_not_paired(root, tmp_path):
    write_set(tmp_path / "other/night-rainy", [picture()] * 20)
    bench({"old": detector()}, tmp_path / "other", tmp_path / "old")
    report = bench({"new": detector(), "earlier": tmp_path / "old"}, root, tmp_path / "new")
    assert (report.comparisons[0].domains, report.comparisons[0].mpc) == ({}, None)
    assert any("do not compare" in note for note in report.notes)


def test_a_weather_without_labels_is_timed_beside_the_others(root, tmp_path):
    shutil.copytree(root / "night-rainy", tmp_path / "root/night-rainy")
    shutil.copytree(root / "night-rainy/images", tmp_path / "root/Snow")
    model = only_model(tmp_path / "root", tmp_path / "out")
    assert (model.domains["daytime-snowy"].frames, model.domains["daytime-snowy"].map50) == (20, None)
    assert model.mpc_over == ["night-rainy"]


def test_faulty_labels_beside_an_image_folder_are_not_taken_for_none(tmp_path):
    data = write_set(tmp_path / "set", [picture()] * 2)
    (data / "images/frame1.png").unlink()
    with pytest.raises(UserError, match=r"frame1\.png is missing"):
        only_model(data / "images", tmp_path / "out")
    (data / "annotations.json").write_text('{"images": [')
    with pytest.raises(UserError, match="not valid JSON"):
        only_model(data / "images", tmp_path / "out")
    shutil.copytree(data / "images", tmp_path / "images")  # To these, that set is only a neighbour.
    assert only_model(tmp_path / "images", tmp_path / "out").domains["images"].frames == 1


@pytest.mark.parametrize("lost", ["labels", "drive"])
def test_a_weather_is_never_left_out_of_mpc_unasked(tmp_path, lost):
    write_set(tmp_path / "root/night/rain", [picture()])
    if lost == "labels":
        (write_set(tmp_path / "root/fog", [picture()]) / "annotations.json").unlink()
        (tmp_path / "root/fog/labels.json").touch()
    else:
        (tmp_path / "root/fog").symlink_to(tmp_path / "not mounted")
    with pytest.raises(UserError, match="fog is named for a weather"):
        only_model(tmp_path / "root", tmp_path / "out")
    assert only_model(tmp_path / "root", tmp_path / "out", domains={"night-rainy": None}).mpc == 100


@pytest.mark.parametrize("description", ["manifest.json", "run.json"])
def test_a_report_in_a_models_folder_does_not_stand_in_for_it(run, root, description):
    run("bench", "weak", "--data", root, "--out", "good")
    Path("good", description).touch()
    run("bench", "good", "--data", root, "--out", "out")
    [model] = read_report(Path("out")).models
    assert (model.from_report, model.mpc) == (None, pytest.approx((NIGHT + 100) / 2))


@pytest.mark.parametrize(("precision", "compared"), [("fp16", True), ("fp16 (emulated)", False)])
def test_an_emulated_model_gets_no_verdict_on_speed(root, tmp_path, precision, compared):
    bench({"first": detector(), "second": detector(precision=precision)}, root, tmp_path)
    assert all(
        ("at p50" in (tmp_path / name).read_text()) == compared for name in ("report.md", "report.html")
    )
