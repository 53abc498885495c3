import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("torch")
pytest.importorskip("diffusers")

from godiff_edge.cli import main
from godiff_edge.data.coco import write_coco
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample, write_image
from godiff_edge.data.records import ANY_CLASS
from godiff_edge.errors import UserError
from godiff_edge.generation import diffusion
from godiff_edge.generation.generate import generate, generate_once
from godiff_edge.generation.image_sets import image_sets
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.generation.weights import load_model

CROWDED = ["max_objects=2", "images=4"]


def records(folder):
    return [json.loads(line) for line in (folder / "records.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def pseudo(tiny, source, tmp_path_factory):
    out = tmp_path_factory.mktemp("pseudo")
    generate(tiny("diffusion", *CROWDED), source, out)
    return out


def test_only_conditioned_and_kept_objects_are_labels(pseudo, source):
    seen = set()
    for folder in (pseudo / "night-sunny", pseudo / "daytime-foggy"):
        for sample, record in zip(open_dataset(folder, "train").samples, records(folder), strict=True):
            original, verdicts = source.samples[record["frame"]], np.array(record["verdicts"])
            assert read_sample(sample).shape == read_sample(original).shape
            np.testing.assert_array_equal(sample.boxes, original.boxes[verdicts == "kept"])
            ignored = sample.ignored.boxes[sample.ignored.labels == ANY_CLASS]
            np.testing.assert_array_equal(ignored, original.boxes[verdicts != "kept"])
            assert (verdicts != "unconditioned").sum() == min(2, len(verdicts))
            for verdict, score, needed in zip(verdicts, record["scores"], record["thresholds"], strict=True):
                assert verdict == (
                    "unconditioned" if score is None else "kept" if score >= needed else "rejected"
                )
            seen |= set(verdicts)
    assert seen >= {"rejected", "unconditioned"}
    assert "dark" in records(pseudo / "night-sunny")[0]["prompt"]
    assert records(pseudo / "night-sunny")[0]["prompt"] in (pseudo / "report.html").read_text()


def test_train_takes_it_as_pseudo_data(pseudo, source, tmp_path):
    arguments = ["train", "edge-demo", "--data", source.folders[0], "--pseudo", pseudo, "--out", tmp_path]
    result = CliRunner().invoke(
        main, [*map(str, arguments), "--set", "train.steps=2"], catch_exceptions=False
    )
    assert result.exit_code == 0, result.stderr
    assert open_dataset(pseudo / "night-sunny", "train").fingerprint() in (tmp_path / "run.json").read_text()


def test_the_papers_filter_gives_one_verdict_for_all_domains(tiny, source, tmp_path):
    paper = ["filter.form=paper", "filter.compare=embedding", "images=2"]
    generate(tiny("diffusion", *paper, "filter.cosine=-1"), source, tmp_path / "all")
    night, fog = (records(tmp_path / "all" / name) for name in ("night-sunny", "daytime-foggy"))
    assert [made["scores"] for made in night] == [made["scores"] for made in fog]
    assert {verdict for made in night for verdict in made["verdicts"]} == {"kept"}
    np.testing.assert_allclose(night[0]["rbf"], np.exp(-0.005 * (2 - 2 * np.array(night[0]["scores"]))))
    assert not list((tmp_path / "all").glob(".*"))

    info = generate(
        tiny("diffusion", *paper, "filter.cosine=1", "filter.min_kept=0.5"), source, tmp_path / "none"
    )
    assert (info.domains["night-sunny"].images, info.domains["night-sunny"].discarded) == (0, 2)


def test_editing_takes_frames_of_any_shape_and_frames_without_objects(tiny, source, tmp_path):
    first, second = source.samples[:2]
    (tmp_path / "data").mkdir()
    write_image(tmp_path / "data/tall.png", read_sample(first)[:, :37])
    write_image(tmp_path / "data/wide.png", read_sample(second))
    empty = replace(
        first, path=tmp_path / "data/tall.png", size=None, boxes=first.boxes[:0], labels=first.labels[:0]
    )
    samples = (empty, replace(second, path=tmp_path / "data/wide.png"))
    write_coco(tmp_path / "data/annotations.json", replace(source, samples=samples))
    recipe = tiny("diffusion-edit", "precision=bf16", "domains=[night-rainy]")
    generate(recipe, open_dataset(tmp_path / "data", "train"), tmp_path / "out")
    made = open_dataset(tmp_path / "out", "train").samples
    assert [read_sample(sample).shape[:2] for sample in made] == [(96, 37), (96, 160)]
    model = load_model(recipe)
    assert [model.latent_size(read_sample(sample), 512) for sample in made] == [(206, 79), (99, 165)]


def test_a_model_that_cannot_follow_boxes_is_refused(tiny, models, source, tmp_path):
    with pytest.raises(UserError, match="godiff-edge finetune"):
        generate(tiny("diffusion", f"model={models / 'stable-diffusion'}"), source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("key", ["model", "prompts.tagger", "filter.encoder.model", "prompts.decoder"])
def test_missing_weights_are_named_before_any_work(tiny, source, tmp_path, key):
    with pytest.raises(UserError, match=f"no/such/model.*--set {key}=FOLDER"):
        generate(tiny("diffusion", f"{key}=/no/such/model"), source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_stopped_job_makes_only_what_is_missing(pseudo, tiny, source, tmp_path, monkeypatch, contents):
    sample, batches = diffusion.sample, []

    def dying(*arguments):
        batches.append(1)
        if len(batches) == 3:
            raise KeyboardInterrupt
        return sample(*arguments)

    monkeypatch.setattr(diffusion, "sample", dying)
    with pytest.raises(KeyboardInterrupt):
        generate(tiny("diffusion", *CROWDED), source, tmp_path)
    generate(tiny("diffusion", *CROWDED), source, tmp_path)
    assert len(batches) == 4 + 1
    assert contents(tmp_path) == contents(pseudo)


def test_data_is_made_again_only_for_other_weights(tiny, source, tmp_path, monkeypatch):
    recipe, folders = tiny("diffusion-edit", "images=1", "filter=null"), []
    for weights in ("first", "first", "second", "second"):
        monkeypatch.setattr("godiff_edge.generation.weights.model_identity", lambda _, name=weights: name)
        folders.append(generate_once(recipe, source, tmp_path))
    assert folders[0] == folders[1] != folders[2] == folders[3]


def test_cmmd_leaves_out_discarded_images(source, tmp_path):
    generate(GenerateRecipe(generator="render", domains=["night-sunny"]), source, tmp_path)
    domain = tmp_path / "night-sunny"
    made = open_dataset(domain, "train")
    write_coco(domain / "annotations.json", replace(made, samples=made.samples[1:]))
    for folder in (tmp_path, domain):
        assert image_sets([folder]) == {str(domain): [sample.path for sample in made.samples[1:]]}
