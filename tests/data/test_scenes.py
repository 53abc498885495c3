"""The drawn scenes, and drawing on them."""

import numpy as np

from godiff_edge.data import scenes
from godiff_edge.data.discover import open_domains
from godiff_edge.data.drawing import contact_sheet, draw_boxes
from godiff_edge.data.images import read_sample
from godiff_edge.data.naming import PAPER_DOMAINS


def test_boxes_fit_what_is_drawn(monkeypatch):
    monkeypatch.setattr(scenes, "_street", lambda rng, size, kerb: np.full((*size[::-1], 3), 128, np.uint8))
    for seed in range(10):
        image, boxes, _ = scenes.draw_scene(np.random.default_rng(seed))
        painted = (np.abs(image.astype(int) - 128) > 20).any(axis=2)
        for x1, y1, x2, y2 in boxes.round().astype(int):
            assert painted[y1:y2, x1:x2].mean() > 0.5
        for x1, y1, x2, y2 in (boxes + np.array([-2, -2, 2, 2])).round().clip(0).astype(int):
            painted[y1:y2, x1:x2] = False
        assert not painted.any()


def test_demo_data_is_seeded_marked_and_in_five_weathers(tmp_path):
    for name in "ab":
        scenes.write_demo_data(tmp_path / name, train=1, val=1, test=2, size=(96, 64))
    first, second = open_domains(tmp_path / "a"), open_domains(tmp_path / "b")
    assert set(first) == set(PAPER_DOMAINS)
    assert all(
        first[name].synthetic and first[name].fingerprint() == second[name].fingerprint() for name in first
    )
    light = {name: read_sample(dataset.samples[0]).mean() for name, dataset in first.items()}
    assert light["night-rainy"] < light["dusk-rainy"] < light["daytime-sunny"] < light["daytime-foggy"]


def test_boxes_are_drawn_on_a_copy():
    image = np.zeros((40, 60, 3), np.uint8)
    drawn = draw_boxes(image, np.array([[10, 20, 30, 35]], np.float32), colours=[(255, 0, 0)])
    rows, columns = np.nonzero(drawn[..., 0])
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == (10, 20, 30, 35)
    assert not image.any() and not drawn[..., 1:].any()


def test_a_sheet_keeps_each_images_proportions():
    wide, tall = np.full((20, 40, 3), (255, 0, 0), np.uint8), np.full((40, 20, 3), (0, 255, 0), np.uint8)
    sheet = contact_sheet([wide, tall], ["", "夜" * 99])
    for image in (wide, tall):
        rows, columns = np.nonzero((sheet == image[0, 0]).all(axis=2))
        assert (np.ptp(rows) + 1, np.ptp(columns) + 1) == image.shape[:2]
