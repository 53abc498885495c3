import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from godiff_edge.cli import main
from godiff_edge.data.discover import find_datasets, open_dataset
from godiff_edge.data.images import read_sample
from godiff_edge.errors import UserError
from godiff_edge.generation import rendering
from godiff_edge.generation.generate import generate
from godiff_edge.generation.recipe import KIND, GenerateRecipe
from godiff_edge.settings import load_settings
from godiff_edge.weather.render import render

RECIPE = GenerateRecipe(generator="render", domains=["night-sunny", "daytime-foggy"])


def test_each_domain_is_a_coco_set_with_the_sources_labels(source, tmp_path):
    generate(RECIPE, source, tmp_path)
    found = find_datasets(tmp_path)
    assert sorted(dataset.domain for dataset in found) == sorted(RECIPE.domains)
    for dataset in found:
        assert (dataset.generated_from, dataset.synthetic) == (source.fingerprint(), True)
        assert dataset.classes == source.classes
        records = map(json.loads, (tmp_path / dataset.domain / "records.jsonl").read_text().splitlines())
        for made, original, record in zip(dataset.samples, source.samples, records, strict=True):
            assert made.source == source.key(original)
            np.testing.assert_array_equal(made.boxes, original.boxes)
            np.testing.assert_array_equal(made.labels, original.labels)
            again = render(read_sample(original), dataset.domain, np.random.default_rng(record["seed"]))
            assert np.abs(read_sample(made).astype(int) - again).mean() < 5  # JPEG


def test_an_image_does_not_depend_on_the_rest_of_the_job(source, tmp_path, contents):
    generate(RECIPE, source, tmp_path / "all")
    generate(
        GenerateRecipe(generator="render", domains=["daytime-foggy"], images=2), source, tmp_path / "few"
    )
    few = contents(tmp_path / "few/daytime-foggy/images")
    assert len(few) == 2
    assert few.items() <= contents(tmp_path / "all/daytime-foggy/images").items()


def test_a_stopped_job_carries_on_and_gives_the_same_files(source, tmp_path, monkeypatch, contents):
    generate(RECIPE, source, tmp_path / "whole")
    monkeypatch.setattr(rendering, "_FRAMES_PER_CHUNK", 2)
    monkeypatch.setattr(rendering.cv2, "getNumberOfCPUs", lambda: 1)
    calls = []

    def dying(*arguments):
        calls.append(1)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return render(*arguments)

    monkeypatch.setattr(rendering, "render", dying)
    out = tmp_path / "stopped"
    with pytest.raises(KeyboardInterrupt):
        generate(RECIPE, source, out)
    with pytest.raises(UserError, match="no annotations"):
        find_datasets(out)
    with pytest.raises(UserError, match="unfinished work"):
        generate(RECIPE.model_copy(update={"seed": 1}), source, out)
    generate(RECIPE, source, out)
    assert len(calls) == 10 + 4
    assert contents(out) == contents(tmp_path / "whole")


def test_overwriting_takes_the_earlier_domains_away(source, tmp_path):
    generate(RECIPE, source, tmp_path)
    other = GenerateRecipe(generator="render", domains=["dusk-rainy"])
    with pytest.raises(UserError, match="already holds"):
        generate(other, source, tmp_path)
    generate(other, source, tmp_path, overwrite=True)
    assert [dataset.domain for dataset in find_datasets(tmp_path)] == ["dusk-rainy"]


def test_a_cut_off_image_is_skipped_and_counted(source, tmp_path):
    copy = open_dataset(shutil.copytree(source.folders[0], tmp_path / "day"), "train")
    path = copy.samples[1].path
    path.write_bytes(path.read_bytes()[:900])
    info = generate(RECIPE, copy, tmp_path / "out")
    assert info.unreadable == [copy.key(copy.samples[1])]
    assert info.domains["night-sunny"].images == 5
    with pytest.raises(UserError, match="only reads"):
        generate(RECIPE, copy, tmp_path / "day/pseudo")


def test_class_names_stay_text_in_the_page(source, tmp_path):
    generate(RECIPE, replace(source, classes=("<b>car", *source.classes[1:])), tmp_path)
    assert "&lt;b&gt;car" in (tmp_path / "report.html").read_text()


def test_the_command_needs_no_torch(source, tmp_path):
    arguments = ["generate", "render", "--data", str(source.folders[0]), "--out", str(tmp_path)]
    code = f"import sys; sys.modules['torch'] = None; from godiff_edge.cli import main; main({arguments})"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "daytime-snowy: 6 images" in printed and "Next: godiff-edge train" in printed


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("render", "domains=[night-suny]", "Did you mean 'night-sunny'"),
        ("render", "domains=[dusk-rainy, dusk-rainy]", "twice"),
        ("render", "resolution=256", "no such setting"),
        ("render", "generator=diffusion", "prompts: missing"),
        ("diffusion", "domains=[../up]", "pattern"),
        ("diffusion", "domains=[sandstorm]", "no words for 'sandstorm'"),
        ("diffusion", "prompts.object_template=A {object} in {wether}", "a placeholder is one of"),
        ("diffusion", "prompts.object_template=A {weather} street", "must hold {object}"),
        ("diffusion", "finetune.rendered=[daytime-sunny]", "names no weather"),
        ("diffusion-edit", "sampler.solver=plms", "needs 'dpm'"),
    ],
)
def test_a_wrong_recipe_is_explained(name, override, message):
    with pytest.raises(UserError, match=message):
        load_settings(GenerateRecipe, KIND, name, [override])


def test_render_cannot_be_fine_tuned(tmp_path):
    result = CliRunner().invoke(main, ["finetune", "render", "--data", "x", "--out", str(tmp_path)])
    assert result.exit_code == 1 and "has no weights" in result.stderr


def test_overwriting_spares_a_folder_that_the_earlier_result_did_not_make(source, tmp_path):
    generate(RECIPE, source, tmp_path)
    own = tmp_path / "night-rainy" / "notes.txt"
    own.parent.mkdir()
    own.write_text("mine")
    with pytest.raises(UserError, match="no part of an earlier result"):
        generate(
            GenerateRecipe(generator="render", domains=["night-rainy"]), source, tmp_path, overwrite=True
        )
    assert own.read_text() == "mine"
