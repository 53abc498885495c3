import numpy as np
import pytest

torch = pytest.importorskip("torch")

import cv2

from godiff_edge.data.discover import open_dataset
from godiff_edge.data.scenes import draw_scene
from godiff_edge.errors import UserError
from godiff_edge.training.batches import Batches
from godiff_edge.training.oamix import (
    blend_shares,
    oamix,
    saliency,
    soft_box,
    warp_background,
    warp_objects,
)
from godiff_edge.training.recipe import OAMix, load_recipe

SIZE = (160, 120)
BOX = np.float32([60, 40, 100, 70])


def noise(seed=0, size=SIZE):
    return np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)


def test_it_is_seeded_and_leaves_its_input_alone():
    image, boxes, _ = draw_scene(np.random.default_rng(0))
    before = image.copy()
    first, again, other = (
        oamix(image, boxes, OAMix(chains=3), np.random.default_rng(s))[0] for s in (1, 1, 2)
    )
    assert np.array_equal(image, before) and np.array_equal(first, again)
    assert not np.array_equal(first, other) and not np.array_equal(first, image)


@pytest.mark.parametrize("size", [SIZE, (64, 3), (1, 1)])
def test_any_boxes_give_an_image_of_the_same_size_and_rectangles_within_it(size):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        boxes = np.sort(rng.uniform(-0.3, 1.3, (seed % 4, 2, 2)).clip(0, 1) * size, 1).reshape(-1, 4)
        mixed, regions = oamix(noise(seed, size), np.float32(boxes), OAMix(), rng)
        assert mixed.shape == (size[1], size[0], 3) and mixed.dtype == np.uint8
        assert 2 <= len(regions) <= 7 and (regions >= 0).all() and (regions <= size * 2).all()


def test_a_soft_box_is_the_blurred_box():
    hard = np.zeros(SIZE[::-1], np.float32)
    hard[40:70, 60:100] = 1
    soft = soft_box(BOX, SIZE)
    expected = cv2.GaussianBlur(hard, (0, 0), sigmaX=8, sigmaY=6)[soft.window]
    np.testing.assert_allclose(soft.mask, expected, atol=0.01)


@pytest.mark.parametrize("kind", ["rotate", "shear", "shift"])
def test_each_warp_moves_only_its_own_part(kind):
    image, objects, rng = noise(), [soft_box(BOX, SIZE)], np.random.default_rng(0)
    inside, far = np.s_[46:64, 68:92], np.s_[:15]
    warped = warp_objects(kind, objects, rng, image, 1.0)
    assert (warped[inside] != image[inside]).mean() > 0.8 and np.array_equal(warped[far], image[far])
    warped = warp_background(kind, objects, rng, image, 1.0)
    assert np.array_equal(warped[inside], image[inside]) and (warped[far] != image[far]).mean() > 0.5


def test_flat_and_tiny_objects_are_faint_and_keep_most_of_the_original():
    assert saliency(noise(), BOX) > 10
    assert saliency(noise() * 0 + 90, BOX) == saliency(noise(), np.float32([5, 5, 8, 30])) == 0
    faint, extras = [soft_box(BOX, SIZE)], np.float32([[70, 50, 90, 110]])
    shares = np.stack([blend_shares(SIZE, faint, extras, np.random.default_rng(seed)) for seed in range(50)])
    assert shares[:, 55, 80].max() <= 0.5 and shares[:, 105, 80].max() <= 0.5
    assert shares[:, 0, 0].max() > 0.9


def test_it_is_a_second_view_with_oa_loss_and_replaces_the_image_without(scenes_root):
    data = open_dataset(scenes_root / "daytime-sunny", "train")
    plain, viewed, replaced = (
        Batches(load_recipe("frcnn-r101-oadg", ["model.input_size=[128,96]", *changes]), data, (), False)[0]
        for changes in (["oamix=null", "model.oa_loss=null"], [], ["model.oa_loss=null"])
    )
    assert torch.equal(viewed.images, plain.images) and not torch.equal(replaced.images, plain.images)
    assert torch.equal(torch.stack([target.mixed for target in viewed.targets]), replaced.images)
    assert all(torch.equal(a.boxes, b.boxes) for a, b in zip(plain.targets, replaced.targets, strict=True))
    with pytest.raises(UserError, match="OA-Mix view"):
        load_recipe("frcnn-r101-oadg", ["oamix=null"])
