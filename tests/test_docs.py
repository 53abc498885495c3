"""The manual's examples run, and its links lead somewhere."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from godiff_edge.cli import main
from godiff_edge.training import recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_csn_works_in_somebody_elses_loop():
    pytest.importorskip("torch")
    names = {}
    exec(blocks(ROOT / "docs" / "training.md", "python")[0], names)
    assert names["matching"].loss > 0
    assert names["model"].conv1.weight.grad.any()


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("manual")
    result = CliRunner().invoke(main, ["demo", "--out", str(folder / "demo")])
    assert result.exit_code == 0, result.output
    return folder


def test_the_demo_learns_and_says_that_its_scenes_are_drawn(after_the_demo):
    report = after_the_demo / "demo" / "report"
    assert json.loads((report / "report.json").read_text())["models"][0]["mpc"] > 30
    assert "synthetic" in (report / "report.html").read_text()


def test_the_python_examples_run(after_the_demo, monkeypatch):
    monkeypatch.chdir(after_the_demo)
    names = {}
    for example in blocks(ROOT / "docs" / "api.md", "python"):
        exec(example, names)
    assert len(names["found"]) > 0
    assert Path("runs/short/run.json").is_file()


def test_the_readmes_three_commands_run(after_the_demo, tiny_teacher, monkeypatch):
    monkeypatch.chdir(after_the_demo)
    text = "".join(blocks(ROOT / "README.md", "sh")).replace("WEATHER", "demo/scenes")
    commands = [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("godiff-edge ")]
    assert [command[0] for command in commands] == ["train", "export", "bench"]
    quick = [
        "train.steps=40",
        "model.pretrained=false",
        f"teacher.model={tiny_teacher}",
        "teacher.frames=20",
        "model.input_size=[320, 192]",
        "crops.size=[128, 96]",
    ]
    commands[0] += [f"--set={each}" for each in quick]
    commands[1] += ["--set=calibration.frames=2", "--set=gate.weather_frames=4"]
    for command in commands:
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    assert Path(commands[-1][-1], "report.html").is_file()


def test_the_manual_names_every_training_key():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("recipes.md", "detectors.md"))
    for section in (recipe.Schedule, recipe.Crops, recipe.Pseudo, recipe.Csn, recipe.OAMix, recipe.Teacher):
        assert not [key for key in section.model_fields if f"`{key}`" not in text]
