"""What must hold for every format."""

import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from godiff_edge.data import annotation_files
from godiff_edge.data.checkup import check_data
from godiff_edge.data.discover import find_datasets, open_dataset, open_domains
from godiff_edge.data.finder import is_image
from godiff_edge.errors import UserError
from tests.data import writers
from tests.data.writers import CLASSES, FRAMES, WRITERS, Frame, contents, expected

each_format = pytest.mark.parametrize("write", WRITERS)


def files(root, images):
    return sorted(path for path in root.rglob("*") if path.is_file() and is_image(path.name) == images)


@st.composite
def frame_lists(draw):
    frames = []
    for number in range(draw(st.integers(1, 3))):
        count, lane, height = (
            draw(st.integers(number == 0, 4)),
            draw(st.integers(3, 20)),
            draw(st.integers(3, 50)),
        )
        objects = []
        for index in range(count):  # Each in a lane of its own, because Cityscapes' objects hide each other.
            x1, y1 = draw(st.integers(0, lane - 1)), draw(st.integers(0, height - 1))
            x2, y2 = draw(st.integers(x1 + 1, lane)), draw(st.integers(y1 + 1, height))
            objects.append((draw(st.sampled_from(CLASSES)), (index * lane + x1, y1, index * lane + x2, y2)))
        name = draw(st.sampled_from(["007", "straße café", "a.b", "x_1", "夜"]))
        frames.append(Frame(f"{name}{number}", objects, (lane * 4, height)))
    return frames


@each_format
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(frames=frame_lists())
def test_a_set_reads_back_the_same(write, frames):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / "my set é", frames)
        (dataset,) = find_datasets(folder)
    assert contents(dataset) == expected(frames)
    assert not dataset.problems
    assert len({dataset.key(sample) for sample in dataset.samples}) == len(frames)


@each_format
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
        lambda text: text.rstrip().encode(),
    ],
    ids=["bom", "utf-16", "crlf", "blank lines", "no last newline"],
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, write, save):
    write(tmp_path)
    for path in files(tmp_path, images=False):
        path.write_bytes(save(path.read_text()))
    assert contents(open_dataset(tmp_path, "test")) == expected()


@each_format
def test_names_as_windows_and_macos_leave_them(tmp_path, write):
    write(tmp_path, [Frame("café", FRAMES[0].objects)])
    for path in files(tmp_path, images=True):
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name.upper())))
    for path in files(tmp_path, images=False):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert list(contents(open_dataset(tmp_path, "test")).values()) == [FRAMES[0].objects]


@each_format
def test_a_missing_image_stops_scoring_and_is_skipped_in_training(tmp_path, write, caplog, monkeypatch):
    monkeypatch.setattr("godiff_edge.data.discover.logger.handlers", [caplog.handler])
    write(tmp_path)
    files(tmp_path, images=True)[1].unlink()
    with pytest.raises(UserError, match=r"1 of the 3 images.*the image b\S* is missing"):
        open_domains(tmp_path)
    with pytest.raises(UserError, match="is missing"):
        open_dataset(tmp_path, "val")
    assert list(contents(open_dataset(tmp_path, "train"))) == ["a", "c"]
    assert "1 of the 3 images" in caplog.text


@each_format
def test_a_cut_off_label_file_is_named(tmp_path, write):
    path = write(tmp_path)
    text = path.read_text()
    path.write_text(text[: text.rindex(" ")] if path.suffix == ".txt" else text[:-20])
    with pytest.raises(UserError, match=rf"{path.name}, line \d+"):
        open_domains(tmp_path)


@pytest.mark.parametrize("write", [w for w in WRITERS if w is not writers.cityscapes])
def test_bad_boxes_are_reported_on_their_lines(tmp_path, write):
    objects = [("car", (4, 6, 30, 20)), ("truck", (10, 10, 10, 15)), ("person", (50, 10, 80, 40))]
    path = write(tmp_path, [Frame("a", objects)])
    (dataset,) = find_datasets(tmp_path)
    assert contents(dataset) == {"a": [objects[0], ("person", (50, 10, 64, 40))]}
    flat, overhanging = dataset.problems
    assert "has no area" in flat.message and "outside the frame" in overhanging.message
    assert flat.file == overhanging.file == path
    lines = path.read_text().splitlines()
    for problem, name in ((flat, "truck"), (overhanging, "person")):
        entry = lines[problem.line - 1 : problem.line + (3 if path.suffix == ".json" else 0)]
        id = CLASSES.index(name)
        assert name in str(entry) or f'"category_id": {id + 1}' in str(entry) or entry[0].startswith(f"{id} ")


@pytest.mark.parametrize("write", [writers.voc, writers.bdd, writers.kitti, writers.cvat])
def test_a_stray_spelling_is_no_class_of_its_own(tmp_path, write):
    box = (4, 6, 30, 20)
    write(tmp_path, [Frame("a", [("Car ", box), ("car", box), ("car", box)])])
    (dataset,) = find_datasets(tmp_path)
    assert contents(dataset) == {"a": [("car", box)] * 3}
    assert "is read as 'car'" in dataset.problems[0].message


@pytest.mark.parametrize("write", [writers.coco, writers.bdd, writers.cvat])
def test_an_emptied_domain_is_not_passed_over(tmp_path, write):
    write(tmp_path / "fog")
    path = write(tmp_path / "night")
    path.write_bytes(b"")
    with pytest.raises(UserError, match=f"{path.name}, line 1: not valid"):
        open_domains(tmp_path)


@each_format
def test_keys_and_fingerprint_follow_the_content_and_not_the_place(tmp_path, write):
    write(tmp_path / "here")
    before = open_dataset(tmp_path / "here", "test")
    fingerprint = before.fingerprint()
    after = open_dataset((tmp_path / "here").rename(tmp_path / "there"), "test")
    assert list(map(before.key, before.samples)) == list(map(after.key, after.samples))
    assert after.fingerprint() == fingerprint
    after.samples[0].boxes[0, 0] += 1
    assert after.fingerprint() != fingerprint


@each_format
def test_every_way_of_pointing_at_a_set_gives_it(tmp_path, write):
    write(tmp_path)
    (summary,) = check_data(tmp_path).datasets
    dataset = open_dataset(summary.path, "test")
    assert contents(dataset) == expected()
    assert contents(open_dataset(dataset.image_root, "test")) == expected()
    assert all(any(path.is_relative_to(f) for f in dataset.folders) for path in files(tmp_path, images=True))


@pytest.mark.parametrize(
    ("write", "limit"),
    [(writers.coco, annotation_files.MAX_BYTES), (writers.voc, annotation_files.MAX_BYTES_PER_IMAGE)],
)
def test_a_file_past_the_limit_is_refused_unread(tmp_path, write, limit):
    with write(tmp_path).open("r+b") as file:
        file.truncate(limit + 1)  # Sparse.
    with pytest.raises(UserError, match="the limit"):
        open_domains(tmp_path)


@pytest.mark.parametrize(
    ("folder", "images", "boxes"),
    [
        ("voc-loose", 5, {"car": 36, "motorcycle": 2, "person": 2, "truck": 3}),
        (
            "voc-devkit",
            7,
            {
                "car": 8,
                "chair": 12,
                "diningtable": 1,
                "dog": 1,
                "person": 1,
                "pottedplant": 1,
                "sofa": 1,
                "train": 1,
            },
        ),
        ("yolo-roboflow", 5, {"car": 58, "motor": 1, "person": 9, "rider": 1}),
        (
            "bdd-det20/dummy_data/labels/det_20/det_train.json",
            2,
            {"car": 2, "pedestrian": 3, "traffic light": 2, "traffic sign": 6},
        ),
        ("kitti", 2, {"Car": 2, "Cyclist": 1, "Misc": 1, "Truck": 1}),
    ],
)
def test_real_samples_give_their_true_counts(shared_data, folder, images, boxes):
    sets = check_data(shared_data / "formats" / folder).datasets
    assert sum(summary.images for summary in sets) == images
    assert {
        name: sum(s.boxes.get(name, 0) for s in sets) for summary in sets for name in summary.boxes
    } == boxes
    assert sum(sum(summary.ignored.values()) for summary in sets) == (6 if folder == "voc-devkit" else 0)
    assert sum(summary.dont_care for summary in sets) == (4 if folder == "kitti" else 0)
    assert not any(summary.problems for summary in sets)
