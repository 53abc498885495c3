import shlex
import shutil
from dataclasses import replace

import pytest

from godiff_edge.data.coco import write_coco
from godiff_edge.data.discover import find_datasets, open_dataset, open_domains
from godiff_edge.data.naming import PAPER_DOMAINS, weather_of
from godiff_edge.data.protocol import DWD_CLASSES
from godiff_edge.errors import UserError
from tests.data import writers
from tests.data.writers import FRAMES, Frame, contents, expected, put


@pytest.mark.parametrize(
    ("domain", "spellings"),
    [
        ("daytime-sunny", ["Daytime_Sunny", "daytime_clear", "day", "Clear Day", "sunny", "DS"]),
        ("night-sunny", ["Night-Sunny", "nightclear", "night", "02_Night", "night-time", "night_test"]),
        ("dusk-rainy", ["Dusk-rainy", "DUSK RAIN", "rainy_dusk", "DR"]),
        ("night-rainy", ["Night_rainy", "NightRainy", "rain at night", "instances_night_rain"]),
        ("daytime-foggy", ["DaytimeFoggy", "Daytime-Foggy", "fog", "Haze"]),
        (None, ["train", "terrain", "sunday", "knight", "ds", "fog_50m", "night2", "data"]),
    ],
)
def test_spellings_of_a_weather(domain, spellings):
    assert [weather_of([spelling]) for spelling in spellings] == [domain] * len(spellings)


@pytest.mark.parametrize(
    "folders",
    [
        [
            "Daytime_Sunny/daytime_clear/VOC2007",
            "Night-Sunny/Night-Sunny",
            "Dusk-rainy/dusk_rainy/VOC2007",
            "Night_rainy/night_rainy/VOC2007",
            "DaytimeFoggy/daytime_foggy/VOC2007",
        ],
        [
            f"{name}/VOC2007"
            for name in ("daytime_clear", "night_sunny", "dusk_rainy", "night_rainy", "daytime_foggy")
        ],
    ],
)
def test_the_diverse_weather_dataset_as_downloaded(tmp_path, folders):
    for folder in folders:
        writers.voc(tmp_path / folder)
        put(tmp_path / folder / "ImageSets/Main/train.txt", "a\nb\n")
    put(tmp_path / folders[0] / "ImageSets/Main/test.txt", "c\n")
    scored = {domain: list(contents(dataset)) for domain, dataset in open_domains(tmp_path).items()}
    assert scored == {domain: ["a", "b"] for domain in PAPER_DOMAINS} | {"daytime-sunny": ["c"]}
    assert open_dataset(tmp_path, "train").name == "daytime-sunny/train"
    assert open_dataset(tmp_path / folders[0], "train").domain == "daytime-sunny"
    with pytest.raises(UserError, match=r"(?s)To choose.*test\.txt"):  # Never test for val, unasked.
        open_dataset(tmp_path, "val")


@pytest.mark.parametrize(
    ("folders", "scored"),
    [
        (
            ["day/train", "day/valid", "day/test", "fog"],
            {"daytime-sunny": "day/test", "daytime-foggy": "fog"},
        ),
        (["train/day", "val/day", "val/night"], {"daytime-sunny": "val/day", "night-sunny": "val/night"}),
        (["night/clear", "night/rain"], {"night-sunny": "night/clear", "night-rainy": "night/rain"}),
        (["tunnel/train", "tunnel/val", "sand storm"], {"tunnel": "tunnel/val", "sand storm": "sand storm"}),
        (["cars_train", "cars_val"], {"cars": "cars_val"}),
        (["train", "val"], {"speed_test": "val"}),
        (["fog", ".unfinished/night"], {"daytime-foggy": "fog"}),
    ],
)
def test_domains_and_the_split_that_is_scored(tmp_path, folders, scored):
    root = tmp_path / "night" / "speed_test"
    for folder in folders:
        writers.coco(root / folder, FRAMES[:1])
    found = {name: dataset.image_root.parent for name, dataset in open_domains(root).items()}
    assert found == {name: root / folder for name, folder in scored.items()}


def test_links_are_followed_under_their_own_names(tmp_path):
    writers.coco(tmp_path / "drive 7")
    (tmp_path / "root").mkdir()
    (tmp_path / "root/fog").symlink_to(tmp_path / "drive 7")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    assert list(open_domains(tmp_path / "root")) == ["daytime-foggy"]


def two_formats_in_one_folder(root):
    writers.voc(root, labels=".", images=".")
    writers.yolo(root, labels=".", images=".")


def two_formats_in_two_folders(root):
    writers.voc(root, labels="from tool A", images=".")
    writers.yolo(root, labels="from tool B", images=".")


def coco_beside_a_yolo_split(root):
    writers.yolo_yaml(root)
    put(root / "images/val/annotations.json", writers.coco_content())


def two_coco_files(root):
    put(writers.coco(root).with_name("fixed.json"), writers.coco_content())


@pytest.mark.parametrize(
    "make", [two_formats_in_one_folder, two_formats_in_two_folders, coco_beside_a_yolo_split, two_coco_files]
)
@pytest.mark.parametrize("use", [open_domains, lambda path: open_dataset(path, "val")], ids=["bench", "val"])
def test_an_ambiguous_folder_says_how_to_choose_and_that_works(tmp_path, make, use):
    make(tmp_path)
    with pytest.raises(UserError, match="To choose") as refusal:
        use(tmp_path)
    choices = [shlex.split(line) for line in str(refusal.value).splitlines()[1:]]
    assert len(choices) == 2
    for path, format, *_ in choices:
        dataset = open_dataset(path, "val")
        assert (dataset.format, contents(dataset)) == (format.strip("(,)"), expected())


def test_training_never_guesses_among_target_weathers(tmp_path):
    writers.coco(tmp_path / "night/train")
    writers.coco(tmp_path / "fog")
    with pytest.raises(UserError, match="To choose"):
        open_dataset(tmp_path, "train")


def test_raw_bdd100k_gives_the_papers_protocol(tmp_path):
    objects = [("pedestrian", (1, 1, 9, 9)), ("traffic sign", (2, 2, 8, 8)), ("bicycle", (3, 3, 7, 7))]
    tags = ["clear daytime", "overcast daytime", "partly cloudy daytime", "clear night", "rainy dawn/dusk"]
    tags += [
        "rainy daytime",
        "rainy night",
        "foggy daytime",
        "snowy night",
        "undefined daytime",
        "clear dawn/dusk",
    ]
    frames = [
        Frame(str(n), objects, tags=dict(zip(("weather", "timeofday"), tag.rsplit(" ", 1), strict=True)))
        for n, tag in enumerate(tags)
    ]
    for split in ("train", "val"):
        writers.bdd(tmp_path, frames, split)
    domains = open_domains(tmp_path)
    assert ["".join(contents(domains.pop(name))) for name in PAPER_DOMAINS] == ["012", "3", "45", "6", "7"]
    assert not domains
    source = open_dataset(tmp_path, "train")
    assert (source.image_root.name, source.domain, source.classes) == ("train", "daytime-sunny", DWD_CLASSES)
    assert contents(source) == {n: [("person", (1, 1, 9, 9)), ("bike", (3, 3, 7, 7))] for n in "012"}
    assert contents(find_datasets(tmp_path)[0]) == expected(frames)


def test_attributes_in_other_data_lose_no_frame(tmp_path):
    tags = [{"weather": "snow"}, {"attributes": {"timeofday": "Night", "weather": "rain"}}, {}]
    writers.coco(tmp_path, [Frame(str(number), tags=tag) for number, tag in enumerate(tags)])
    found = {name: list(contents(dataset)) for name, dataset in open_domains(tmp_path).items()}
    assert found == {"daytime-snowy": ["0"], "night-rainy": ["1"], "other": ["2"]}


def test_paths_without_data(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        find_datasets(tmp_path / "typo")
    writers.put_images(tmp_path / "images", FRAMES)
    put(tmp_path / "report.json", {"models": [], "images": 3})
    for path in (tmp_path, tmp_path / "images", tmp_path / "images/a.jpg"):
        with pytest.raises(UserError, match="no annotations in a known format"):
            find_datasets(path)
    tmp_path.joinpath(*"x" * 40).mkdir(parents=True)
    with pytest.raises(UserError, match="the limit"):
        find_datasets(tmp_path)


@pytest.mark.parametrize(
    ("root", "folders", "domains"),
    [
        ("DAWN", ["Fog", "Sand"], {"daytime-foggy", "Sand"}),
        ("night_and_day", ["fog", "tunnel"], {"daytime-foggy", "tunnel"}),
        ("night/clear", ["."], {"night-sunny"}),
    ],
)
def test_the_weather_in_the_names_around_a_set(tmp_path, root, folders, domains):
    for folder in folders:
        writers.coco(tmp_path / root / folder)
    assert set(open_domains(tmp_path / root)) == domains


def test_a_training_split_has_the_domain_that_is_scored(tmp_path):
    for folder in ("highway/train", "highway/val", "tunnel"):
        writers.coco(tmp_path / folder)
    assert list(open_domains(tmp_path)) == ["highway", "tunnel"]
    for path in ("highway", "highway/train"):
        assert open_dataset(tmp_path / path, "train").domain == "highway"


def test_two_yaml_files_are_told_apart(tmp_path):
    writers.yolo_yaml(tmp_path)
    put(tmp_path / "local.yaml", (tmp_path / "data.yaml").read_text())
    with pytest.raises(UserError, match=r"(?s)To choose.*data\.yaml.*local\.yaml"):
        open_domains(tmp_path)
    assert contents(open_dataset(tmp_path / "local.yaml", "val")) == expected()


def tagged(scenes_root, path, weathers):
    source = open_dataset(scenes_root / "daytime-sunny", "val")
    samples = [replace(sample, weather=each) for sample, each in zip(source.samples, weathers, strict=False)]
    write_coco(path, replace(source, samples=tuple(samples)))
    return path


def test_written_weather_reads_back(scenes_root, tmp_path):
    weathers = [*PAPER_DOMAINS, "daytime-snowy", "other", None]
    [found] = find_datasets(tagged(scenes_root, tmp_path / "fleet.json", weathers))
    assert [sample.weather for sample in found.samples] == weathers


def test_a_stray_weather_tag_does_not_shrink_the_training_set(scenes_root, tmp_path):
    path = tmp_path / "fleet.json"
    with pytest.raises(UserError, match="Only 1 of the 4 frames"):
        open_dataset(tagged(scenes_root, path, ["daytime-sunny", None, None, None]), "train")
    mixed = tagged(scenes_root, path, ["daytime-sunny", "night-sunny", "night-sunny"])
    assert len(open_dataset(mixed, "train").samples) == 1


def test_export_takes_training_frames_where_there_is_no_val(scenes_root, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(scenes_root / "daytime-sunny" / split, tmp_path / split)
    assert open_dataset(tmp_path, "export").split == "train"
    assert open_dataset(scenes_root, "export").split == "val"
