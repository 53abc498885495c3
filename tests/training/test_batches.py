from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample, write_image
from godiff_edge.data.records import Dataset, Ignored, Sample
from godiff_edge.errors import UserError
from godiff_edge.training import batches
from godiff_edge.training.batches import Batches
from godiff_edge.training.colour import distort
from godiff_edge.training.crops import Placement, cut, place
from godiff_edge.training.recipe import load_recipe


@pytest.fixture
def data(scenes_root):
    return open_dataset(scenes_root / "daytime-sunny" / "train", "train")


def one_box(box, **fields):
    return Sample(Path("frame.png"), None, np.array([box], np.float32), np.array([0]), **fields)


@pytest.mark.parametrize("seed", range(30))
def test_a_box_and_its_mask_follow_their_pixels(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(200, 900, 2)
    left, top = rng.integers(0, (width - 60, height - 60))
    right, bottom = left + rng.integers(25, 60), top + rng.integers(25, 60)
    frame = np.zeros((height, width, 3), np.uint8)
    frame[top:bottom, left:right] = 255
    polygon = [[float(value) for value in (left, top, right, top, right, bottom, left, bottom)]]
    sample = one_box([left, top, right, bottom], masks=(polygon,))
    placement = place(
        (width, height), (320, 192), (160, 128), rng.uniform(0.6, 2), sample.boxes[0], seed % 2, rng
    )
    crop = cut(frame, sample, placement, with_masks=True)
    for region, slack in ((crop.image[..., 0] > 127, 1.1), (crop.masks[0], 2.5)):
        rows, columns = np.nonzero(region)
        found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(crop.boxes[0], found, atol=slack)


@pytest.mark.parametrize(
    ("box", "objects", "ignored"),
    [([10, 10, 30, 30], 1, 0), ([48, 10, 68, 30], 0, 1), ([50, 10, 70, 30], 0, 0), ([10, 10, 10, 15], 0, 0)],
)
def test_slivers_are_ignored_and_boxes_without_area_dropped(box, objects, ignored):
    crop = cut(
        np.zeros((100, 100, 3), np.uint8), one_box(box), Placement((0, 0, 0.5, 0.5), (50, 50), False), False
    )
    assert (len(crop.boxes), len(crop.labels), len(crop.ignored)) == (objects, objects, ignored)


def test_a_batch_depends_on_seed_step_and_process_alone(data):
    def images(step, rank=0, seed=0):
        return Batches(load_recipe("edge-demo", [f"seed={seed}"]), data, [], False, rank)[step].images

    assert torch.equal(images(3), images(3))
    assert not any(
        torch.equal(images(3), other) for other in (images(4), images(3, rank=1), images(3, seed=1))
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_mosaic_fills_its_canvas_and_keeps_boxes_and_masks_on_their_objects(seed, tmp_path):
    rng, samples = np.random.default_rng(seed), []
    for index, side in enumerate([10, 16, 30, 70]):
        frame = np.zeros((192, 320, 3), np.uint8)
        left, top = rng.integers(0, 120, 2).tolist()
        right, bottom = left + side, top + side
        frame[top:bottom, left:right] = 255
        write_image(tmp_path / f"{index}.png", frame)
        polygon = [[float(value) for value in (left, top, right, top, right, bottom, left, bottom)]]
        sample = one_box([left, top, right, bottom], masks=(polygon,))
        samples.append(replace(sample, path=tmp_path / f"{index}.png"))
    settings = ["crops.size=[192, 128]", "crops.tile_margin=24", "crops.colour=0", "crops.on_object=1"]
    recipe = load_recipe("edge-demo", [*settings, "crops.mosaic=1", "pseudo=", "csn=", "train.batch=4"])
    batch = Batches(recipe, Dataset("squares", "coco", ("car",), tuple(samples)), [], True)[seed]
    assert batch.valid is None and sum(len(target.boxes) for target in batch.targets) > 12
    for image, target in zip(batch.images[..., 0], batch.targets, strict=True):
        unexplained = image > 127
        for left, top, right, bottom in torch.cat([target.boxes, target.ignored]).round().int():
            assert (image[top + 1 : bottom - 1, left + 1 : right - 1] > 127).all()
            unexplained[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = False
        assert not unexplained.any()
        assert all(image[mask > 0].float().mean() > 190 for mask in target.masks)


def test_balance_evens_out_the_classes(tmp_path):
    write_image(tmp_path / "frame.png", np.zeros((64, 64, 3), np.uint8))
    common = replace(one_box([8, 8, 40, 40]), path=tmp_path / "frame.png")
    data = Dataset("skewed", "coco", ("car", "bike"), (*[common] * 19, replace(common, labels=np.array([1]))))
    for balance, expected in ((0, 0.05), (1, 0.5)):
        overrides = [f"crops.balance={balance}", "crops.on_object=1", "train.batch=300", "pseudo=", "csn="]
        targets = Batches(load_recipe("edge-demo", overrides), data, [], False)[0].targets
        assert np.mean([target.labels.item() for target in targets]) == pytest.approx(expected, abs=0.08)


def test_a_generated_partner_is_aligned_and_keeps_its_rejections(data, tmp_path):
    sample = data.samples[0]
    write_image(tmp_path / "big.png", (read_sample(sample) // 2).repeat(2, 0).repeat(2, 1))
    rejected = Ignored(sample.boxes * 2, sample.labels, np.zeros(len(sample.labels), bool))
    made = Sample(
        tmp_path / "big.png", None, sample.boxes[:0], sample.labels[:0], rejected, source=data.key(sample)
    )
    recipe = load_recipe("edge-demo", ["train.batch=2", "crops.colour=0", "crops.on_object=1"])
    batch = Batches(recipe, replace(data, samples=(sample,)), [replace(data, samples=(made,))], False)[0]
    assert (batch.images[0] / 2 - batch.images[1]).abs().mean() < 2
    source, partner = batch.targets
    assert len(partner.boxes) == 0 < len(source.boxes)
    assert torch.cdist(source.boxes, partner.ignored).min(1).values.max() < 0.1


def test_real_target_images_are_refused_as_pseudo_data(data, scenes_root):
    with pytest.raises(UserError, match="was not generated from"):
        Batches(load_recipe("edge-demo"), data, [open_dataset(scenes_root / "night-sunny", "test")], False)


@pytest.mark.parametrize(("csn", "styles"), [("csn=", {1, 2}), ("csn.covariance_weight=0", {1})])
def test_weather_changes_from_tile_to_tile_unless_csn_needs_one_style(csn, styles, data, monkeypatch):
    monkeypatch.setattr(batches, "render", lambda image, *_: np.zeros_like(image))
    monkeypatch.setattr(batches, "jitter", lambda image, *_: np.full_like(image, 255))
    settings = [csn, "pseudo.paired=false", "crops.mosaic=1", "crops.tile_margin=16", "train.batch=16"]
    images = Batches(load_recipe("edge-demo", settings), data, [], False)[0].images
    assert {len(image.unique()) for image in images} | {1} == styles
    assert images.unique().tolist() == [0, 255]


@pytest.mark.parametrize("seed", range(20))
def test_a_distortion_changes_the_pixels_and_moves_no_edge(seed):
    image = np.full((40, 60, 3), 90, np.uint8)
    image[:, 25:] = 230
    changed = distort(image, np.random.default_rng(seed))
    assert changed.shape == image.shape and changed.dtype == np.uint8 and (changed != image).any()
    assert np.diff(changed.mean((0, 2))).argmax() in (23, 24, 25)


def test_a_fragment_that_fills_a_tile_is_no_object():
    frame, tile = np.zeros((200, 200, 3), np.uint8), Placement((0, 0, 0.2, 0.2), (40, 40), False)
    assert len(cut(frame, one_box([0, 0, 200, 200]), tile, False).boxes) == 1
    in_mosaic = cut(frame, one_box([0, 0, 200, 200]), tile, False, canvas=(320, 256))
    assert (len(in_mosaic.boxes), len(in_mosaic.ignored)) == (0, 1)


def test_pseudo_data_from_a_namesake_split_is_refused_but_survives_a_mended_label(data, scenes_root):
    def made_from(source):
        pairs = zip(source.samples, data.samples, strict=False)
        samples = tuple(replace(sample, source=data.key(namesake)) for sample, namesake in pairs)
        return [replace(source, samples=samples, generated_from=source.fingerprint())]

    recipe, val = load_recipe("edge-demo"), open_dataset(scenes_root / "daytime-sunny", "val")
    with pytest.raises(UserError, match="but other boxes"):
        Batches(recipe, data, made_from(val), False)
    first, *rest = data.samples
    mended = replace(data, samples=(replace(first, boxes=first.boxes + 3), *rest))
    assert len(Batches(recipe, mended, made_from(data), False).generated[data.name]) == len(data.samples)


def test_cached_frames_change_no_batch_and_stay_within_their_limit(data, monkeypatch):
    recipe = load_recipe("edge-demo", ["crops.mosaic=0.5"])
    cached = Batches(recipe, data, [], False)
    expected = [cached[0].images for _ in range(2)]
    monkeypatch.setattr("godiff_edge.training.frames.MOST_BYTES", 0)
    uncached = Batches(recipe, data, [], False)
    assert all(torch.equal(uncached[0].images, images) for images in expected)
    assert cached.frames.frames and not uncached.frames.frames


def test_preloading_fills_the_cache_with_the_likeliest_readable_frames(data, monkeypatch):
    common = [replace(one_box([0, 0, 9, 9]), path=sample.path) for sample in data.samples[:6]]
    rare = replace(common.pop(), labels=np.array([1]))
    gone = replace(rare, path=Path("gone.png"))
    monkeypatch.setattr("godiff_edge.training.frames.MOST_BYTES", read_sample(rare).nbytes)
    source = Batches(load_recipe("edge-demo"), replace(data, samples=(*common, gone, rare)), [], False)
    source.preload(steps=0)
    assert not source.frames.frames
    source.preload(steps=100)
    assert [path for path, _ in source.frames.frames] == [rare.path]


def test_stretch_changes_shapes_and_boxes_follow(tmp_path):
    frame = np.zeros((192, 320, 3), np.uint8)
    frame[80:112, 140:172] = 255
    write_image(tmp_path / "frame.png", frame)
    square = replace(one_box([140, 80, 172, 112]), path=tmp_path / "frame.png")
    settings = [
        "crops.stretch=0.3",
        "crops.on_object=1",
        "crops.colour=0",
        "train.batch=40",
        "pseudo=",
        "csn=",
    ]
    batch = Batches(load_recipe("edge-demo", settings), Dataset("", "coco", ("car",), (square,)), [], False)[
        0
    ]
    sides = torch.stack([target.boxes[0, 2:] - target.boxes[0, :2] for target in batch.targets])
    assert 0.2 < (sides[:, 0] / sides[:, 1]).log().abs().max() < 0.33
    torch.testing.assert_close(batch.images[..., 0].sum((1, 2)) / 255, sides.prod(1), rtol=0.05, atol=0)
