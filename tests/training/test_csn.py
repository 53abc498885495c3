import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn

from godiff_edge.training.csn import correlation_loss, cross_style, gram_loss, swap_styles


@pytest.fixture
def features():
    torch.manual_seed(0)
    return torch.randn(4, 3, 5, 7) * (0.5 + 3 * torch.rand(4, 3, 1, 1)) + 5 * torch.randn(4, 3, 1, 1)


def test_swap_is_equations_11_and_12(features):
    partners = [3, 2, 1, 0]
    swapped = swap_styles(features, torch.tensor(partners)).numpy()
    for image, partner in enumerate(partners):
        for channel in range(3):
            own, other = features[image, channel].numpy(), features[partner, channel].numpy()
            expected = other.std() * (own - own.mean()) / own.std() + other.mean()
            np.testing.assert_allclose(swapped[image, channel], expected, atol=1e-3)


def test_covariance_loss_compares_correlations_and_moves_only_the_partner(features):
    matrices = [np.corrcoef(image.reshape(3, -1)) for image in features.numpy()]
    loss = correlation_loss(features.requires_grad_())
    assert loss.item() == pytest.approx(np.mean(np.subtract(matrices[:2], matrices[2:]) ** 2), rel=1e-3)
    loss.backward()
    assert not features.grad[:2].any()
    assert features.grad[2:].any()


def test_gram_loss_is_equations_13_and_14(features):
    grams = [flat @ flat.T for flat in features.numpy().reshape(4, 3, -1)]
    expected = np.mean([np.linalg.norm(grams[pair] - grams[pair + 2]) for pair in range(2)])
    assert gram_loss(features).item() == pytest.approx(expected, rel=1e-4)


def test_padding_does_not_enter_the_statistics(features):
    padded = nn.functional.pad(features, (0, 3, 0, 2), value=99.0)
    weights = nn.functional.pad(torch.ones(4, 1, 5, 7), (0, 3, 0, 2))
    partners = torch.tensor([2, 3, 0, 1])
    swapped = swap_styles(padded, partners, weights)[..., :5, :7]
    torch.testing.assert_close(swapped, swap_styles(features, partners), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(correlation_loss(padded, weights), correlation_loss(features))


def test_each_image_takes_a_style_from_the_other_half(features):
    layer, means = nn.Identity(), features.mean((2, 3))
    for _ in range(10):
        with cross_style([layer], probability=1):
            taken = torch.cdist(layer(features).mean((2, 3)), means).argmin(1).tolist()
        assert sorted(taken[:2]) == [2, 3]
        assert [taken[partner] for partner in taken] == [0, 1, 2, 3]


@pytest.mark.parametrize(("probability", "share_of_passes"), [(0.1, 1 - 0.9**4), (1, 1)])
def test_layers_fire_independently_and_two_at_most(features, probability, share_of_passes):
    layers, fired = [nn.Identity() for _ in range(4)], []
    for _ in range(400):
        with cross_style(layers, probability=probability):
            fired.append([layer(features) is not features for layer in layers])
    assert np.sum(fired, axis=1).max() == 2
    assert np.any(fired, axis=0).all()
    assert np.any(fired, axis=1).mean() == pytest.approx(share_of_passes, abs=0.07)


def test_csn_leaves_nothing_in_a_detector():
    from godiff_edge.models.families import build_detector
    from godiff_edge.training.recipe import load_recipe

    torch.manual_seed(0)
    detector = build_detector(load_recipe("edge-demo").model, ["car"])
    images = torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8)
    keys, plain = list(detector.state_dict()), detector.maps(images)[0]
    with cross_style(detector.style_layers(), probability=1) as matching:
        assert not torch.allclose(detector.maps(images)[0], plain)
        assert matching.loss > 0
        assert list(detector.state_dict()) == keys
        evaluated = detector.eval().maps(images)[0]
    assert torch.equal(detector.maps(images)[0], evaluated)
    assert not any(module._forward_hooks for module in detector.modules())
