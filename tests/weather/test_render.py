import cv2
import numpy as np
import pytest

from godiff_edge.data.scenes import draw_scene
from godiff_edge.errors import UserError
from godiff_edge.weather.render import WEATHERS, render


def rendered(image, weather, seed=0):
    return render(image, weather, np.random.default_rng(seed))


@pytest.fixture(scope="module")
def frame():
    return draw_scene(np.random.default_rng(0))[0]


@pytest.mark.parametrize("weather", WEATHERS)
def test_the_seed_decides_and_the_source_is_left_alone(frame, weather):
    before = frame.copy()
    assert np.array_equal(rendered(frame, weather), rendered(frame, weather))
    assert not np.array_equal(rendered(frame, weather), rendered(frame, weather, seed=1))
    assert np.array_equal(frame, before)


@pytest.mark.parametrize("weather", WEATHERS)
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (201, 7), (77, 123), (720, 405), (1500, 1)])
def test_any_size_comes_back_as_it_went_in(weather, shape):
    result = rendered(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8), weather)
    assert (result.shape, result.dtype) == ((*shape, 3), np.uint8)


@pytest.mark.parametrize("weather", WEATHERS)
def test_nothing_moves(frame, weather):
    mean = np.mean([rendered(frame, weather, seed) for seed in range(4)], axis=0)
    shift, _ = cv2.phaseCorrelate(frame.mean(2), mean.mean(2))
    assert np.hypot(*shift) < 0.5


def test_night_is_dark_with_lamps_and_fog_is_flat(frame):
    for seed in range(5):
        night = rendered(frame, "night-sunny", seed)
        assert np.median(night) < 0.6 * np.median(frame)
        assert night.max() > 240
        edges = [
            cv2.Laplacian(image, cv2.CV_32F).std()
            for image in (frame, rendered(frame, "daytime-foggy", seed))
        ]
        assert edges[1] < 0.7 * edges[0]


def test_an_unknown_weather_names_the_nearest(frame):
    with pytest.raises(UserError, match="night-rainy"):
        rendered(frame, "night-rain")


def test_a_large_frame_gets_the_weather_of_a_small_one(frame):
    small, large = (cv2.resize(frame, size) for size in ((1280, 720), (2560, 1440)))
    shrunk = cv2.resize(rendered(large, "daytime-foggy"), (1280, 720), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(shrunk, rendered(small, "daytime-foggy")).mean() < 3
