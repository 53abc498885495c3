import numpy as np
import pytest

from godiff_edge.bench.intervals import RESAMPLES, Bootstrap, interval, mean_over_classes, pack, unpack
from godiff_edge.data.scoring import COCO_RECALLS, VOC_RECALLS, Ranking


def random_ranking(rng, frames, objects):
    """Seven objects in ten are found, mostly above the false alarms. A few detections are neither."""
    object_frames = rng.integers(frames, size=objects)
    found = object_frames[rng.random(objects) < 0.7]
    where = np.concatenate([found, rng.integers(frames, size=2 * objects)])
    hits = np.arange(len(where)) < len(found)
    order = np.argsort(-(rng.normal(size=len(where)) + 2 * hits))
    false_alarms = ~hits & (rng.random(len(where)) < 0.9)
    return Ranking(where[order], hits[order], false_alarms[order], object_frames)


def really_resampled(ranking, weights):
    copies = weights.astype(int)
    rows = np.repeat(np.arange(len(ranking.frames)), copies[ranking.frames])
    objects = np.repeat(ranking.object_frames, copies[ranking.object_frames])
    return Ranking(ranking.frames[rows], ranking.hits[rows], ranking.false_alarms[rows], objects)


@pytest.mark.parametrize(
    ("objects", "recalls", "tolerance"),
    [(30, VOC_RECALLS, 1e-3), (300, VOC_RECALLS, 1e-3), (5000, VOC_RECALLS, 0.2), (5000, COCO_RECALLS, 0.05)],
)
def test_equals_scoring_each_resample_afresh(objects, recalls, tolerance):
    ranking, bootstrap = random_ranking(np.random.default_rng(objects), 100, objects), Bootstrap("night", 100)
    expected = [really_resampled(ranking, weights).ap(recalls) for weights in bootstrap.weights[:200]]
    assert bootstrap.ap(ranking, recalls)[:200] == pytest.approx(expected, abs=tolerance)


def test_intervals_cover_the_true_score_about_95_times_in_100():
    rng = np.random.default_rng(0)
    truth = random_ranking(rng, 50_000, 200_000).ap(COCO_RECALLS)
    bootstrap = Bootstrap("night", 100)
    draws = [random_ranking(rng, 100, 400) for _ in range(200)]
    ends = [interval(draw.ap(COCO_RECALLS), bootstrap.ap(draw, COCO_RECALLS)) for draw in draws]
    assert 0.89 <= np.mean([low <= truth <= high for low, high in ends]) <= 0.99


def test_resamples_are_whole_draws_that_only_the_domain_decides():
    weights = Bootstrap("night", 30).weights
    assert (weights.sum(axis=1) == 30).all()
    assert (weights == Bootstrap("night", 30).weights).all()
    assert (weights != Bootstrap("fog", 30).weights).any()


def test_a_class_that_a_resample_lacks_is_left_out_of_its_mean():
    one_hit = Ranking(np.array([0]), np.array([True]), np.array([False]), np.array([0]))
    rare = Bootstrap("night", 10).ap(one_hit, VOC_RECALLS)
    assert 0.3 < np.isnan(rare).mean() < 0.4  # 0.9 ** 10
    mean = mean_over_classes([rare, np.zeros(RESAMPLES, np.float32)])
    assert set(unpack(pack(mean)).round(3)) == {0, 50}
