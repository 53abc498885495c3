import numpy as np
import pytest

import godiff_edge
from godiff_edge import UserError
from godiff_edge.weather.corruptions import CORRUPTIONS, GROUPS, SEVERITIES, corrupt
from godiff_edge.weather.corruptions.blur import _glass_offsets, scatter
from godiff_edge.weather.corruptions.pixels import smear

DETERMINISTIC = ("defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression")
RANDOM = tuple(name for name in CORRUPTIONS if name not in DETERMINISTIC)


@pytest.fixture(scope="module")
def peer():
    """The benchmark's comparisons with imagecorruptions-imaug, which `make test` installs."""
    pytest.importorskip("imagecorruptions")
    from benchmarks.scripts import corruption_speed

    return corruption_speed


def test_names_and_groups_are_the_references(peer):
    names = peer.imagecorruptions.get_corruption_names
    assert list(CORRUPTIONS) == names()
    assert {group: list(members) for group, members in GROUPS.items()} == {g: names(g) for g in GROUPS}


@pytest.mark.parametrize("name", DETERMINISTIC)
@pytest.mark.parametrize("size", [(67, 93), (160, 96)])
def test_deterministic_corruptions_match_the_reference(peer, name, size):
    for severity in SEVERITIES:
        mean, largest = peer.compare_pixels(peer.frame(size), name, severity)
        assert mean < 0.3 and largest <= 2, severity


@pytest.mark.parametrize("name", RANDOM)
def test_random_corruptions_match_the_reference_statistically(peer, name):
    draws = {"fog": 60, "frost": 24, "snow": 16, "motion_blur": 16, "elastic_transform": 12}.get(name, 4)
    for severity in SEVERITIES:
        ours, theirs, error = peer.compare_draws(peer.frame((96, 64)), name, severity, draws)
        allowed = 3.5 * error + (0.05 if name == "frost" else 0.01) * theirs
        assert (abs(ours - theirs) <= allowed).all(), (severity, ours, theirs)


@pytest.mark.parametrize(("radius", "sigma", "degrees"), [(10, 3, -44), (15, 8, 12.5), (20, 15, -100)])
def test_motion_blur_at_a_given_angle_matches_the_reference(peer, radius, sigma, degrees):
    image = peer.frame((160, 96))
    expected = peer.imagecorruptions.corruptions._motion_blur(image, radius, sigma, degrees).astype(np.uint8)
    difference = abs(smear(image, radius, sigma, degrees).astype(int) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.1


@pytest.mark.parametrize("reach", [1, 2, 4])
def test_glass_moves_pixels_as_one_at_a_time_would(reach):
    shape = (40, 2000)  # More than one strip.
    dy, dx = _glass_offsets(shape, reach, np.random.default_rng(reach))
    assert set(np.unique(dx)) == set(range(-reach, reach))
    expected = list(range(dy.size))
    for at, step in reversed(list(enumerate((dy.astype(int) * shape[1] + dx).ravel().tolist()))):
        expected[at] = expected[at + step]
    pixels = np.arange(dy.size, dtype=np.uint32).reshape(shape)
    scatter(pixels, dy, dx)
    assert pixels.ravel().tolist() == expected


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_seed_alone_decides_and_the_input_is_left_alone(name):
    image = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)
    image.flags.writeable = False
    first, again, other = (godiff_edge.corrupt(image, name, 3, seed) for seed in (1, np.int64(1), 2**70))
    assert np.array_equal(first, again) and not np.array_equal(first, image)
    assert np.array_equal(first, other) == (name in DETERMINISTIC)
    assert first.flags.writeable and first.flags.c_contiguous
    assert np.array_equal(corrupt(image[:, ::-1], name, 3), corrupt(image[:, ::-1].copy(), name, 3))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_any_size_and_any_flat_colour_works(name):
    rng = np.random.default_rng(0)
    for height, width in [(1, 1), (1, 9), (7, 1), (3, 4), (4, 3), (5, 1100), *rng.integers(2, 70, (3, 2))]:
        for severity, value in [(1, 0), (5, 255)]:
            image = np.full((height, width, 3), value, np.uint8)
            corrupted = corrupt(image, name, severity)
            assert (corrupted.shape, corrupted.dtype) == (image.shape, np.uint8)
            if name in GROUPS["blur"]:
                assert np.array_equal(corrupted, image)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "jpeg"}, "Did you mean|Choose from"),
        ({"name": "motion-blur"}, "Did you mean 'motion_blur'"),
        *[({"severity": severity}, "1 to 5") for severity in (0, 6, 2.5, "3")],
        *[({"seed": seed}, "seed is a whole number") for seed in (-1, 0.5, None)],
        ({"image": np.zeros((8, 8), np.uint8)}, "RGB uint8"),
        ({"image": np.zeros((8, 8, 3))}, "float64"),
        ({"image": np.zeros((1, 20000, 3), np.uint8)}, "16384 pixels a side"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    with pytest.raises(UserError, match=message):
        corrupt(**{"image": np.zeros((8, 8, 3), np.uint8), "name": "fog", "severity": 1, "seed": 0} | change)
