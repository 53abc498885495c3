"""The letterbox and masks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from godiff_edge.data.letterbox import (
    PAD_VALUE,
    boxes_to_canvas,
    boxes_to_frame,
    fitted_size,
    letterbox,
    resize,
)
from godiff_edge.data.masks import encode_patch, rasterise
from godiff_edge.errors import UserError

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)


def sizes(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@seeded
@given(sizes(1, 8000), sizes(32, 2048), seeds)
def test_boxes_survive_the_letterbox_and_its_inverse(frame, canvas, seed):
    boxes = (np.random.default_rng(seed).random((8, 4)) * (frame * 2)).astype(np.float32)
    fitted = boxes_to_canvas(boxes, frame, canvas)
    assert (fitted <= np.array(canvas * 2) + 1e-3).all()
    assert np.allclose(boxes_to_frame(fitted, frame, canvas), boxes, atol=0.01)


@seeded
@given(sizes(200, 700), sizes(64, 300), seeds)
def test_boxes_move_with_the_pixels(frame, canvas, seed):
    x, y = (np.random.default_rng(seed).random(2) * frame / 2).astype(int)
    box = np.array([[x, y, x + frame[0] // 2, y + frame[1] // 2]])
    image, target = np.zeros((*frame[::-1], 3), np.uint8), np.zeros((*canvas[::-1], 3), np.uint8)
    image[y : box[0, 3], x : box[0, 2]] = 255
    letterbox(image, target)
    rows, columns = np.nonzero(target[..., 0] > 127)
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert np.allclose(seen, boxes_to_canvas(box.astype(np.float32), frame, canvas), atol=1)
    width, height = fitted_size(frame, canvas)
    assert (target[height:] == PAD_VALUE).all() and (target[:, width:] == PAD_VALUE).all()


def test_a_fine_checkerboard_shrinks_to_grey():
    board = (np.indices((720, 1280)).sum(0) % 2 * 255).astype(np.uint8)[..., None].repeat(3, 2)
    assert np.abs(resize(board, 256, 144).astype(int) - 128).max() <= 1


@seeded
@given(sizes(1, 12), sizes(0, 10), sizes(1, 12), seeds)
def test_a_patch_encodes_as_the_frame_that_holds_it(size, corner, shape, seed):
    patch = np.random.default_rng(seed).random(shape) < 0.7
    frame = np.zeros((30, 30), np.uint8)
    frame[corner[1] : corner[1] + shape[0], corner[0] : corner[0] + shape[1]] = patch
    assert np.array_equal(rasterise(encode_patch(patch, *corner, *size), *size), frame[: size[1], : size[0]])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_equal_pycocotools():
    reference = pytest.importorskip("pycocotools.mask")
    polygons = np.random.default_rng(0).uniform(-5, 50, (2, 10)).tolist()
    encoded = reference.merge(reference.frPyObjects(polygons, 30, 40))
    for mask in (polygons, encoded | {"counts": encoded["counts"].decode()}):
        assert np.array_equal(rasterise(mask, 40, 30), reference.decode(encoded))
    assert not rasterise(None, 40, 30).any()


@pytest.mark.parametrize(
    "mask",
    [
        {"size": [3, 3], "counts": [9]},
        {"size": [4, 4], "counts": [9, 99]},
        [["a"] * 6],
        [[0, 0, 1e12, 0, 1, 1]],
        7,
    ],
)
def test_a_damaged_mask_is_refused(mask):
    with pytest.raises(UserError, match="mask"):
        rasterise(mask, 4, 4)
