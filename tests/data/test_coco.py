import json
from dataclasses import replace

import numpy as np
import pytest

from godiff_edge.data.coco import read_coco, write_coco
from godiff_edge.data.discover import find_datasets, open_dataset, open_domains
from godiff_edge.data.records import ANY_CLASS, Ignored
from godiff_edge.errors import UserError
from tests.data.writers import FRAMES, coco, coco_content, contents, expected, put, put_images


@pytest.fixture
def content():
    return coco_content()


@pytest.fixture
def read(tmp_path, content):
    path = coco(tmp_path)
    return lambda: open_dataset(put(path, content), "test")


@pytest.mark.parametrize(
    "ids", [(0, 1, 2), (3, 17, 90), (90, -1, 2**63 + 5), ("x", "07", "7"), (1, "1", 1.5)]
)
def test_ids_are_only_names(content, read, ids):
    for entry in [*content["images"], *content["categories"]]:
        entry["id"] = ids[entry["id"] - 1]
    for entry in content["annotations"]:
        entry.update(id=0, image_id=ids[entry["image_id"] - 1], category_id=ids[entry["category_id"] - 1])
    assert contents(read()) == expected()
    assert read().category_ids == ids


def test_numbers_may_be_quoted(content, read):
    content["annotations"][0].update(
        image_id="1", category_id=1.0, bbox=["4", "6.0", "2.6e1", "14"], iscrowd="0"
    )
    content["images"][1].update(id="2", width="64")
    assert contents(read()) == expected()


def test_an_image_with_only_a_crowd(content, read):
    content["annotations"][2].update(iscrowd=1, segmentation={"size": [48, 64], "counts": [0, 3072]})
    sample = read().samples[1]
    assert sample.boxes.shape == (0, 4)
    assert (sample.ignored.boxes.tolist(), list(sample.ignored.labels), list(sample.ignored.crowd)) == (
        [[0, 0, 64, 48]],
        [2],
        [True],
    )


def test_a_missing_box_comes_from_the_polygon(content, read):
    content["annotations"][0].update(bbox=[], segmentation=[[4, 6, 30, 6, 10, 20]])
    assert contents(read()) == expected()


@pytest.mark.parametrize(
    ("part", "fault", "message"),
    [
        ("annotations", {"category_id": 9}, r"line \d+: .*category_id 9"),
        ("annotations", {"bbox": [1, 2, 3]}, r"line \d+: .*not \[x, y, width, height\]"),
        ("annotations", {"bbox": [1, 2, 3, "wide"]}, r"annotations\[0\].bbox\[3\]"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, r"line \d+: not valid JSON"),
        ("annotations", {"bbox": None}, "neither a bbox nor polygons"),
        ("images", {"id": 2}, "two images have the id 2"),
        ("categories", {"id": 2}, "two categories have the id 2"),
    ],
)
def test_labels_that_cannot_be_placed_stop_scoring(content, read, part, fault, message):
    content[part][0].update(fault)
    with pytest.raises(UserError, match=message):
        read()


@pytest.mark.parametrize(
    "name", ["images/a.jpg", "images\\a.jpg", "D:\\work\\images\\a.jpg", "/mnt/old/a.jpg", "./a.jpg"]
)
def test_file_names_from_another_machine(content, read, name):
    content["images"][0]["file_name"] = name
    assert contents(read()) == expected()


def test_annotations_of_images_that_were_taken_out_are_reported(content, read):
    del content["images"][1]
    dataset = read()
    assert contents(dataset) == expected(FRAMES[::2])
    assert "image_id 2, which the file does not list" in dataset.problems[0].message


def test_a_namesake_elsewhere_does_not_replace_a_missing_image(tmp_path):
    coco(tmp_path / "night")
    put_images(tmp_path / "images", FRAMES)
    (tmp_path / "night/images/b.jpg").unlink()
    with pytest.raises(UserError, match=r"b\.jpg is missing"):
        open_domains(tmp_path)


def test_cocos_own_layout(tmp_path, content):
    for split in ("train2017", "val2017"):
        put_images(tmp_path / split, FRAMES)
        put(tmp_path / f"annotations/instances_{split}.json", content)
        put(tmp_path / f"annotations/person_keypoints_{split}.json", content)
    assert [(d.split, d.image_root.name) for d in find_datasets(tmp_path)] == [
        ("train", "train2017"),
        ("val", "val2017"),
    ]
    assert open_dataset(tmp_path / "val2017", "val").split == "val"


def test_roboflows_layout_and_its_project_category(tmp_path, content):
    classes = [category | {"supercategory": "streets"} for category in content["categories"]]
    content["categories"] = [{"id": 0, "name": "streets", "supercategory": "none"}, *classes]
    for split in ("train", "valid"):
        put_images(tmp_path / split, FRAMES)
        put(tmp_path / split / "_annotations.coco.json", content)
    dataset = open_dataset(tmp_path, "val")
    assert (dataset.classes, dataset.image_root.name, contents(dataset)) == (
        ("car", "person", "truck"),
        "valid",
        expected(),
    )


def test_deep_nesting_is_refused(tmp_path):
    path = put(tmp_path / "annotations.json", '{"info": ' + "[" * 200_000 + "]" * 200_000 + "}")
    with pytest.raises(UserError, match="nested too deeply"):
        find_datasets(path)


def test_what_is_written_reads_back_the_same_here_and_in_pycocotools(tmp_path, read):
    rng = np.random.default_rng(0)
    boxes = np.sort(rng.uniform(0, 48, (203, 2, 2)).astype(np.float32), axis=1).reshape(-1, 4)
    dataset = read()
    sample = replace(
        dataset.samples[0],
        boxes=boxes[3:],
        labels=rng.integers(0, 3, 200),
        areas=rng.uniform(1, 9, 200).astype(np.float32),
        masks=([[1.0, 1.0, 5.0, 1.0, 5.0, 5.0]], {"size": [48, 64], "counts": [3, 3069]}, *[None] * 198),
        ignored=Ignored(boxes[:3], np.array([1, ANY_CLASS, 2]), np.array([True, True, False])),
        source="city/é.jpg",
    )
    dataset = replace(dataset, samples=(sample,), category_ids=(3, 17, 90), synthetic=True)
    path = tmp_path / "copy.json"
    write_coco(path, dataset)
    again = read_coco(path)
    assert again.fingerprint() == dataset.fingerprint()
    assert (again.category_ids, again.synthetic) == ((3, 17, 90), True)
    assert np.array_equal(again.samples[0].areas, sample.areas)

    assert "info" in json.loads(path.read_text())
    reference = pytest.importorskip("pycocotools.coco").COCO(path)
    plain = np.array([entry["bbox"] for entry in reference.loadAnns(reference.getAnnIds(iscrowd=False))])
    assert np.allclose(plain[:, :2] + plain[:, 2:], boxes[3:, 2:])


@pytest.mark.parametrize("images", ["valid", "val/images", "images/100k/val", "leftImg8bit/val"])
def test_images_are_found_by_the_split(tmp_path, content, images):
    put_images(tmp_path / "train", FRAMES)
    put_images(tmp_path / images, FRAMES)
    dataset = open_dataset(put(tmp_path / "annotations/det_val_coco.json", content), "val")
    assert (dataset.image_root, contents(dataset)) == (tmp_path / images, expected())


def test_an_empty_polygon_is_no_mask(content, read):
    content["annotations"][0]["segmentation"] = [[]]
    assert read().samples[0].masks is None
