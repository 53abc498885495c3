import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

import godiff_edge
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample, write_image
from godiff_edge.data.records import Dataset, Sample
from godiff_edge.errors import UserError
from godiff_edge.training import batches, teacher
from godiff_edge.training.batches import Batches
from godiff_edge.training.imitation import Lessons
from godiff_edge.training.recipe import Teacher, load_recipe
from godiff_edge.training.train import train


@pytest.fixture
def data(scenes_root):
    return open_dataset(scenes_root / "daytime-sunny", "val")


def features_of(data, model, path):
    teacher.write_features(path, Teacher(model=str(model)), data, torch.device("cpu"), torch.float32)
    return np.load(path).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_lessons_follow_their_pixels_through_tiles_flips_and_pairs(seed, tmp_path, monkeypatch):
    def ramps(width, height):  # Red grows to the right, and green downwards.
        across, down = np.meshgrid(*(255 * (np.arange(side) + 0.5) / side for side in (width, height)))
        return np.dstack([across, down])

    write_image(tmp_path / "frame.png", np.pad(ramps(300, 200), ((0, 0), (0, 0), (0, 1))).astype(np.uint8))
    np.save(tmp_path / "features.npy", np.tile(ramps(46, 26), teacher.CHANNELS // 2)[None].astype(np.float16))
    corners = np.random.default_rng(seed).uniform(0, (270, 170), (9, 2))
    sample = Sample(tmp_path / "frame.png", None, np.hstack([corners, corners + 20]), np.zeros(9, np.int64))
    monkeypatch.setattr(batches, "render", lambda image, *_: image)
    settings = [f"seed={seed}", "crops.mosaic=0.5", "crops.stretch=0.3", "crops.colour=0"]
    data, lessons = Dataset("", "coco", ("car",), (sample,)), Lessons(tmp_path / "features.npy", [sample])
    batch = Batches(load_recipe("edge-demo", settings), data, [], False, lessons=lessons)[0]
    errors = (batch.lessons[..., :2] - batch.images[:, 8::16, 8::16, :2]).abs()
    assert errors.quantile(0.97) < 3  # A cell's centre lies between two pixels, which may be of two tiles.


def test_features_lie_where_the_frame_has_them(data, tiny_teacher, tmp_path):
    frame = np.zeros((400, 200, 3), np.uint8)
    frame[:100, 100:] = 255
    write_image(tmp_path / "portrait.png", frame)
    portrait = replace(data.samples[0], path=tmp_path / "portrait.png", size=(200, 400))
    features = features_of(
        replace(data, samples=(*data.samples, portrait)), tiny_teacher, tmp_path / "f.npy"
    )[-1]
    distances = np.linalg.norm(features - features[2, 40], axis=-1)
    white = cv2.resize(frame[..., 0], distances.shape[::-1]) > 0
    assert ((distances < distances.max() / 2) == white).mean() > 0.97


def test_frames_past_those_held_and_unreadable_ones_keep_their_rows(
    data, tiny_teacher, tmp_path, monkeypatch
):
    monkeypatch.setattr(teacher, "_FRAMES_TO_FIT", 2)
    first, second = data.samples[:2]
    write_image(tmp_path / "copy.png", read_sample(first))
    samples = (
        first,
        replace(first, path=tmp_path / "gone.png"),
        second,
        replace(first, path=tmp_path / "copy.png"),
    )
    features = features_of(replace(data, samples=samples), tiny_teacher, tmp_path / "f.npy")
    assert np.array_equal(features[0], features[3]) and features[0].any() and not features[1].any()


def test_a_large_set_is_taught_on_the_frames_with_rare_objects(data):
    common = replace(data.samples[0], labels=np.zeros(2, np.int64))
    rare = replace(common, labels=np.array([1]))
    skewed = replace(data, samples=(common, common, rare, common))
    assert teacher.taught_frames(skewed, Teacher(frames=1)) == [rare]


def test_a_pupil_learns_and_its_run_needs_no_teacher(data, tiny_teacher, tmp_path):
    own = shutil.copytree(tiny_teacher, tmp_path / "teacher")
    settings = [f"teacher.model={own}", "train.steps=40", "train.batch=2", "pseudo=", "csn="]
    train(load_recipe("edge-demo", settings), data, tmp_path / "run")
    log = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert log[-1]["teacher"] < 0.9 * log[0]["teacher"]
    shutil.rmtree(own)
    assert godiff_edge.load(tmp_path / "run").classes == data.classes
    assert not list((tmp_path / "run").rglob("*.npy"))


def test_a_missing_teacher_is_named_with_the_way_round_it(data, tmp_path):
    with pytest.raises(UserError, match="teacher=null"):
        train(load_recipe("edge-demo", [f"teacher.model={tmp_path}"]), data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_recipe_without_the_optional_keys_is_stored_without_them():
    stored = load_recipe("edge-demo").model_dump_json()
    assert "teacher" not in stored and "stretch" not in stored
