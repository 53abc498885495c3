"""What is particular to VOC, YOLO, BDD100K, Cityscapes, KITTI and CVAT."""

import json
import shutil

import numpy as np
import pytest

from godiff_edge.data.discover import find_datasets, open_dataset, open_domains
from godiff_edge.data.masks import rasterise
from godiff_edge.data.records import ANY_CLASS
from godiff_edge.errors import UserError
from tests.data import writers
from tests.data.writers import FRAMES, Frame, change, contents, expected, put, put_images


def test_voc_as_irregular_as_it_comes(tmp_path):
    path = writers.voc(tmp_path)
    change(path, "<size><width>64</width><height>48</height></size>", "<owner><name>nobody</name></owner>")
    change(path, "a.jpg", "b.jpg")
    change(path, "<xmin>5</xmin><ymin>7</ymin>", "<xmin> 0 </xmin><ymin>7.5</ymin>")
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    change(path, "<name>person</name>", f"{part}<name> person </name><difficult>1</difficult>")
    dataset = open_dataset(tmp_path, "test")
    assert contents(dataset)["a"] == [("car", (0, 6.5, 30, 20))]
    ignored = dataset.samples[0].ignored
    assert (ignored.boxes.tolist(), dataset.classes[ignored.labels[0]], ignored.crowd[0]) == (
        [[40, 10, 48, 40]],
        "person",
        False,
    )
    assert not dataset.problems


@pytest.mark.parametrize(("labels", "images"), [(".", "."), ("xml files", "."), ("labels/val", "images/val")])
def test_loose_voc(tmp_path, labels, images):
    writers.voc(tmp_path, labels=labels, images=images)
    assert contents(open_dataset(tmp_path, "test")) == expected()


def test_voc_lists(tmp_path):
    writers.voc(tmp_path)
    lists = {"train": "a\n", "val": "b.jpg\nc\n", "trainval": "a\nb\nc\n", "car_train": "a  1\nb -1\n"}
    for name, text in lists.items():
        put(tmp_path / f"ImageSets/Main/{name}.txt", text)
    assert {d.split: list(contents(d)) for d in find_datasets(tmp_path)} == {
        "train": ["a"],
        "val": ["b", "c"],
    }
    assert contents(open_dataset(tmp_path / "ImageSets/Main/trainval.txt", "train")) == expected()
    (tmp_path / "Annotations/c.xml").unlink()
    with pytest.raises(UserError, match=r"c\.xml: the label file is missing"):
        open_domains(tmp_path)


@pytest.mark.parametrize("write", [writers.voc, writers.cvat])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_reads_no_other_file(tmp_path, write, encoding):
    path, other = write(tmp_path / "set"), put(tmp_path / "other", "bus")
    doctype = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{other.as_uri()}">]>\n'
    path.write_text(doctype + path.read_text().replace(">car<", ">&e;<"), encoding=encoding)
    with pytest.raises(UserError, match="declares entities"):
        open_domains(tmp_path / "set")


def test_yolo_decides_row_by_row(tmp_path):
    put(writers.yolo(tmp_path), "0 0.5 0.5 2.5e-1 .5\n1.0\t0.25 0.25 0.75 0.25 0.5 1\n")
    (tmp_path / "labels/c.txt").unlink()
    dataset = open_dataset(tmp_path, "test")
    assert contents(dataset) == expected() | {"a": [("car", (24, 12, 40, 36)), ("person", (16, 12, 48, 48))]}
    assert dataset.samples[0].masks == (None, [[16, 12, 48, 12, 32, 48]])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 32 24 10 10", "from 0 to 1"),
        ("0 0,5 0,5 0,1 0,1", "decimal points"),
        ("3 0.5 0.5 0.1 0.1", "classes.txt has no class 3"),
        ("0 0.5 0.5 0.1 0.1 0.9", "x, y, width and height"),
        ("0 nan 0.5 0.1 0.1", "from 0 to 1"),
    ],
)
def test_a_wrong_yolo_row_is_named(tmp_path, row, message):
    put(writers.yolo(tmp_path), f"\n{row}\n")
    with pytest.raises(UserError, match=rf"a\.txt, line 2: .*{message}"):
        open_domains(tmp_path)


def test_yolo_yaml_with_another_machines_paths(tmp_path):
    for split in ("train", "valid"):
        writers.yolo(tmp_path / split, class_list=False)
    text = "path: D:\\sets\\x\ntrain: ../train/images\nval: /content/x/valid/images/\ntest: ../test/images\n"
    put(tmp_path / "data.yaml", text + "names: [car, person, truck]\n")
    assert [(d.split, contents(d)) for d in find_datasets(tmp_path)] == [
        ("train", expected()),
        ("val", expected()),
    ]
    assert contents(open_dataset(tmp_path / "valid", "val")) == expected()
    shutil.rmtree(tmp_path / "valid" / "labels")
    with pytest.raises(UserError, match=r"val: .*valid.* has no label files"):
        open_domains(tmp_path)
    shutil.rmtree(tmp_path / "valid")
    with pytest.raises(UserError, match=r"val: .*valid.* was not found"):
        open_domains(tmp_path)


def test_yolo_yaml_joins_folders_of_any_name(tmp_path):
    writers.yolo(tmp_path / "monday", FRAMES[:1], class_list=False)
    writers.yolo(tmp_path / "friday", FRAMES[1:], class_list=False)
    put(tmp_path / "data.yaml", "train: monday/images\nval: friday/images\nnames: [car, person, truck]\n")
    assert contents(open_dataset(tmp_path, "train")) == expected(FRAMES[:1])
    assert [contents(dataset) for dataset in open_domains(tmp_path).values()] == [expected(FRAMES[1:])]


def test_darknets_lists(tmp_path):
    writers.yolo(tmp_path, labels="obj_train_data", images="obj_train_data")
    (tmp_path / "classes.txt").rename(tmp_path / "obj.names")
    put(tmp_path / "train.txt", "data/obj_train_data/a.jpg\ndata/obj_train_data/c.jpg\n")
    assert [contents(dataset) for dataset in find_datasets(tmp_path)] == [expected(FRAMES[::2])]


def test_yolo_class_lists_must_agree(tmp_path):
    writers.yolo(tmp_path)
    put(tmp_path / "obj.names", "person\ncar\ntruck\n")
    with pytest.raises(UserError, match="list different classes"):
        find_datasets(tmp_path)


def test_scalabel_project_with_lanes_and_ignored_regions(tmp_path):
    path = writers.bdd(tmp_path)
    frames = json.loads(path.read_text())
    box = {"x1": 1, "y1": 1, "x2": 9, "y2": 9}
    frames[2]["labels"] = [
        {"category": "lane", "poly2d": [{"vertices": [[0, 0], [5, 5]]}]},
        {"category": "other vehicle", "box2d": box},
        {"category": "person", "box2d": box, "attributes": {"crowd": True}},
    ]
    put(path, {"frames": frames, "config": {"categories": [{"name": "car"}]}})
    dataset = open_dataset(tmp_path, "test")
    assert contents(dataset) == expected()
    assert [dataset.classes[label] for label in dataset.samples[2].ignored.labels] == ["car", "person"]


def test_labels_without_sizes_are_refused_for_shrunken_images(tmp_path):
    writers.bdd(tmp_path)
    put_images(tmp_path / "images/100k/val", [Frame(frame.name, size=(32, 24)) for frame in FRAMES])
    with pytest.raises(UserError, match="Was it resized"):
        open_domains(tmp_path)


def test_cityscapes_objects_are_what_stays_in_sight(tmp_path):
    objects = [("bus", (12, 12, 14, 14)), ("car", (10, 10, 40, 30)), ("license plate", (12, 20, 18, 24))]
    objects += [("pole", (20, 0, 22, 48)), ("persongroup", (30, 0, 70, 40))]
    writers.cityscapes(tmp_path, [Frame("a", objects)])
    dataset = open_dataset(tmp_path, "test")
    sample = dataset.samples[0]
    visible = np.zeros((48, 64), np.uint8)
    visible[10:30, 10:20] = visible[10:30, 22:30] = 1
    assert contents(dataset) == {"a": [("car", (10, 10, 30, 30))]}
    assert np.array_equal(rasterise(sample.masks[0], 64, 48), visible)
    assert [dataset.classes[label] for label in sample.ignored.labels] == ["bus", "person"]
    assert list(sample.ignored.crowd) == [False, True]


def test_cityscapes_withheld_test_labels_are_not_scored(tmp_path):
    writers.cityscapes(tmp_path)
    writers.cityscapes(tmp_path, [Frame("t")], split="test")
    assert [contents(dataset) for dataset in open_domains(tmp_path).values()] == [expected()]


def test_kitti_dont_care_and_lists(tmp_path):
    writers.kitti(tmp_path, [*FRAMES[:2], Frame("c", [("DontCare", (1, 2, 9, 8))])])
    for name, text in {"train": "a\n", "val": "b\nc\n", "test": "a\n"}.items():
        put(tmp_path / f"ImageSets/{name}.txt", text)
    (dataset,) = open_domains(tmp_path).values()
    assert (dataset.classes, contents(dataset)) == (("truck",), expected(FRAMES[1:]))
    assert (dataset.samples[1].ignored.labels[0], dataset.samples[1].ignored.crowd[0]) == (ANY_CLASS, True)


def test_kitti_names_may_have_spaces_but_rows_no_extra_numbers(tmp_path):
    frames = [Frame("a", [("traffic sign", (1, 2, 9, 8))]), Frame("b")]
    path = writers.kitti(tmp_path, frames)
    assert contents(open_dataset(tmp_path, "test")) == expected(frames)
    put(path.with_name("b.txt"), "car" + " 123456789" * 16)
    with pytest.raises(UserError, match=r"b\.txt, line 1: a row needs"):
        open_domains(tmp_path)


def test_cvat_shapes(tmp_path):
    shapes = """<box label="car" xtl="10" ytl="18" xbr="30" ybr="22" rotation="90"/>
        <polygon label="person" points="1,2;9,2;5,8.5"/>
        <ellipse label="car" cx="20" cy="20" rx="8" ry="3"/>
        <mask label="truck" rle="1, 3, 2" left="5" top="7" width="3" height="2"/>
        <polyline label="lane" points="1,2;9,2"/>
        <box label="car" xtl="1" ytl="1" xbr="5" ybr="5"><attribute name="is_crowd">true</attribute></box>"""
    change(writers.cvat(tmp_path, [Frame("a")]), "</image>", f"{shapes}</image>")
    dataset = open_dataset(tmp_path, "test")
    boxes = [
        ("car", (18, 10, 22, 30)),
        ("person", (1, 2, 9, 8.5)),
        ("car", (12, 17, 28, 23)),
        ("truck", (5, 7, 8, 9)),
    ]
    assert contents(dataset) == {"a": boxes}
    assert np.argwhere(rasterise(dataset.samples[0].masks[3], 64, 48)).tolist() == [[7, 6], [7, 7], [8, 5]]
    assert list(dataset.samples[0].ignored.crowd) == [True]


def test_cvat_video(tmp_path):
    put_images(tmp_path / "images", [Frame(f"frame_{number:06}") for number in range(3)], ".PNG")
    size = "<original_size><width>64</width><height>48</height></original_size>"
    meta = f"<meta><task><start_frame>0</start_frame><stop_frame>2</stop_frame>{size}</task></meta>"
    boxes = "".join(f'<box frame="{n}" outside="{n - 1}" xtl="1" ytl="2" xbr="8" ybr="9"/>' for n in (1, 2))
    put(
        tmp_path / "annotations.xml",
        f'<annotations>{meta}<track id="0" label="car">{boxes}</track></annotations>',
    )
    assert list(contents(open_dataset(tmp_path, "test")).values()) == [[], [("car", (1, 2, 8, 9))], []]


def test_cvat_project_subsets_are_splits(tmp_path):
    path = writers.cvat(tmp_path)
    for frame, subset in zip(FRAMES, ["Train", "Validation", "Validation"], strict=True):
        change(path, f'name="{frame.name}.jpg"', f'name="{frame.name}.jpg" subset="{subset}"')
        (tmp_path / f"images/{frame.name}.jpg").unlink()
        put_images(tmp_path / "images" / subset, [frame])
    assert contents(open_dataset(tmp_path, "train")) == expected(FRAMES[:1])
    assert contents(open_dataset(tmp_path / "images/Validation", "train")) == expected(FRAMES[1:])


def test_label_studios_notes_are_no_coco_set(tmp_path):
    writers.yolo(tmp_path)
    put(tmp_path / "notes.json", {"categories": [{"id": 0, "name": "car"}], "info": {"version": "1.0"}})
    assert [contents(dataset) for dataset in find_datasets(tmp_path)] == [expected()]


def test_yolo_classes_named_by_long_numbers_stay_apart(tmp_path):
    writers.yolo_yaml(tmp_path)
    put(tmp_path / "data.yaml", "val: images/val\nnames: [4901777, 4901778, 0.5]\n")
    assert open_dataset(tmp_path, "val").classes == ("4901777", "4901778", "0.5")


def test_yolo_with_subfolders_in_ultralytics_datasets_folder(tmp_path):
    writers.yolo(tmp_path / "datasets/x/val", labels="labels/front", images="images/front", class_list=False)
    path = put(tmp_path / "x.yaml", "path: x\nval: val\nnames: [car, person, truck]\n")
    dataset = open_dataset(path, "val")
    assert (len(dataset.samples), contents(dataset)) == (3, expected())


def test_a_trailer_among_classes_of_ones_own_is_an_object(tmp_path):
    frames = [Frame("a", [("trailer", (1, 2, 9, 8)), ("forklift", (3, 4, 9, 8))])]
    writers.bdd(tmp_path, frames)
    assert contents(open_dataset(tmp_path, "test")) == expected(frames)


@pytest.mark.parametrize("images_in", ["gtFine_trainvaltest", "leftImg8bit_trainvaltest"])
def test_cityscapes_archives_unpacked_together_or_apart(tmp_path, images_in):
    writers.cityscapes(tmp_path / "gtFine_trainvaltest")
    (tmp_path / images_in).mkdir(exist_ok=True)
    (tmp_path / "gtFine_trainvaltest/leftImg8bit").rename(tmp_path / images_in / "leftImg8bit")
    assert contents(open_dataset(tmp_path, "test")) == expected()
