import numpy as np
import pytest

torch = pytest.importorskip("torch")

from godiff_edge.data.scenes import draw_scene
from godiff_edge.generation.encoders import ImageEncoder
from godiff_edge.generation.object_filter import ObjectFilter, Pair
from godiff_edge.generation.recipe import Encoder, Filter


@pytest.fixture(scope="module")
def dinov2():
    spec = Encoder(kind="dinov2", model="facebook/dinov2-small", side=42)
    return ImageEncoder(spec, torch.device("cpu"), torch.float32, "")


def dimmed(seed, content_seed=None):
    image, boxes, labels = draw_scene(np.random.default_rng(seed))
    content = image if content_seed is None else draw_scene(np.random.default_rng(content_seed))[0]
    return Pair(image, (content * np.array([0.5, 0.55, 0.7])).astype(np.uint8), boxes[-3:], labels[-3:])


def kept(judge, calibration, pairs):
    return np.concatenate([np.greater_equal(*judge.judge(pair, calibration)) for pair in pairs]).mean()


@pytest.mark.parametrize(("compare", "least"), [("patches", 0.9), ("embedding", 0.6), ("class", 0.4)])
def test_similar_objects_are_kept_and_absent_ones_are_not(dinov2, compare, least):
    judge = ObjectFilter(Filter(compare=compare), dinov2)
    calibration = judge.calibrate(map(dimmed, range(8)))
    assert kept(judge, calibration, map(dimmed, range(20, 26))) >= least
    assert kept(judge, calibration, (dimmed(seed, seed + 50) for seed in range(20, 26))) <= 0.2


def test_a_generator_that_always_fails_does_not_lower_the_threshold(dinov2):
    judge = ObjectFilter(Filter(compare="patches"), dinov2)
    failures = [dimmed(seed, seed + 50) for seed in range(10)]
    assert kept(judge, judge.calibrate(failures), failures) <= 0.2
