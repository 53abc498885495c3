import json
from pathlib import Path

import pytest

from godiff_edge.bench.bench import bench
from godiff_edge.bench.comparison import compare
from godiff_edge.bench.report import read_report
from godiff_edge.bench.suite import Suite
from godiff_edge.settings import load_settings
from tests.bench.fakes import detector, picture, write_set


def missed():
    return [gate.gate for gate in read_report(Path("out")).misses]


@pytest.mark.parametrize(
    ("gates", "misses"),
    [
        ("{min_map50: {night-rainy: 77, daytime-foggy: 100}, min_mpc: 88, max_p99_ms: 6.0e+4}", []),
        ("{min_map50: 78}", ["night-rainy mAP50"]),
        ("{min_ap50: {night-rainy: {car: 90, person: 90}}}", ["night-rainy person AP50"]),
        ("{min_mpc: 89}", ["mPC"]),
        ("{max_p99_ms: 0.001}", ["daytime-sunny p99", "night-rainy p99", "daytime-foggy p99"]),
        ("{min_rpc: 0, min_corruption_mpc: 0}", ["corruption mPC", "rPC"]),  # Not measured.
    ],
)
def test_a_miss_is_named_and_exits_with_3(run, root, gates, misses):
    Path("release.yaml").write_text(f"gates: {gates}")
    result = run("bench", "good", "--data", root, "--suite", "release.yaml", "--out", "out")
    assert missed() == misses
    assert result.exit_code == (3 if misses else 0)
    assert all(f"Missed: good: {gate} is" in result.stderr for gate in misses)
    assert ("FAIL" if misses else "PASS") in Path("out/report.md").read_text().splitlines()[2]


def test_a_near_miss_shows_enough_decimals(run, root):
    result = run("bench", "good", "--data", root, "--set", "gates.min_mpc=88.64", "--out", "out")
    assert "mPC is 88.636, and must be at least 88.64" in result.stderr


@pytest.mark.parametrize(
    ("before", "after", "drop", "misses"),
    [
        ("good", "good", 0, []),
        ("weak", "good", 0, []),
        ("good", "weak", 0.5, ["daytime-foggy mAP50 against the baseline", "mPC against the baseline"]),
        ("good", "weak", 15, ["daytime-foggy mAP50 against the baseline"]),
    ],
)
def test_regression_against_an_earlier_report(run, root, before, after, drop, misses):
    run("bench", before, "--data", root, "--out", "old")
    options = ["--baseline", "old", "--set", f"gates.max_drop={drop}"]
    result = run("bench", after, "--data", root, *options, "--out", "out")
    assert (missed(), result.exit_code) == (misses, 3 if misses else 0)
    # That report holds its baseline too, and can still be the next one's.
    assert run("bench", after, "--data", root, "--baseline", "out", "--out", "next").exit_code == 0


def test_a_baseline_on_other_data_cannot_pass(run, root, tmp_path):
    write_set(tmp_path / "other/night-rainy", [picture(0, 0)])
    run("bench", "good", "--data", "other", "--out", "old")
    assert run("bench", "good", "--data", root, "--baseline", "old", "--out", "out").exit_code == 3


@pytest.mark.parametrize(
    ("p50", "cpu", "passes"), [(1e5, None, True), (1e-5, None, False), (1e5, "other", False)]
)
def test_slowdown_is_judged_on_the_same_machine_only(run, root, p50, cpu, passes):
    run("bench", "good", "--data", root, "--out", "old")
    old = json.loads(Path("old/report.json").read_text())
    old["models"][0]["latency_ms"]["p50"] = p50
    old["models"][0]["machine"] |= {"CPU": cpu} if cpu else {}
    Path("old.json").write_text(json.dumps(old))
    run(
        "bench",
        "good",
        "--data",
        root,
        "--baseline",
        "old.json",
        "--set",
        "gates.max_slowdown=1.1",
        "--out",
        "out",
    )
    assert missed() == ([] if passes else ["p50 against the baseline"])


def test_a_stored_report_can_be_gated_without_running_anything(run, root):
    run("bench", "good", "--data", root, "--out", "old")
    assert run("bench", "old", "--set", "gates.min_mpc=95", "--out", "out").exit_code == 3


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("gates.min_map50={night-rain: 1}", "Did you mean 'night-rainy'"),
        ("gates.min_ap50={night-rainy: {cars: 1}}", "Did you mean 'car'"),
        ("gates.max_slowdown=1.1", "--baseline"),
        ("gates.baseline=nowhere", "does not exist"),
        ("domains={daytime-snowy: null}", "daytime-snowy"),
        ("domains={night-rainy: 21}", "21 frames of night-rainy"),
    ],
)
def test_a_slip_in_the_suite_is_an_error_and_not_a_pass(run, root, setting, message):
    result = run("bench", "good", "--data", root, "--set", setting, "--out", "out")
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_suite_chooses_domains(run, root):
    run("bench", "good", "--data", root, "--set", "domains={night-rainy: 20}", "--out", "out")
    assert read_report(Path("out")).domains == ["night-rainy"]


def test_shipped_suites():
    assert load_settings(Suite, "suite", "default") == Suite()
    assert len(load_settings(Suite, "suite", "dwd").domains) == 5
    assert load_settings(Suite, "suite", "cityscapes-c").corruptions.enabled


def test_a_new_domain_with_a_class_of_its_own_leaves_the_others_paired(tmp_path):
    def measure(out):
        return bench({"model": detector()}, tmp_path / "root", tmp_path / out).models[0]

    write_set(tmp_path / "root/night-rainy", [picture()], classes=("car",), ids=(1,))
    before = measure("before")
    write_set(tmp_path / "root/daytime-foggy", [picture()])
    assert list(compare(measure("after"), before).domains) == ["night-rainy"]
