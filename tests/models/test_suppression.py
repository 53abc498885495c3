import pytest

torch = pytest.importorskip("torch")

from godiff_edge.models.suppression import ROUNDS, reference_suppress, suppress


def crowded(count, seed):
    """Two images of boxes in a dozen clusters, best first."""
    torch.manual_seed(seed)
    centres = (torch.rand(2, 12, 2) * 500)[:, torch.randint(12, (count,))] + torch.randn(2, count, 2) * 10
    halves = 15 + torch.rand(2, count, 2) * 15
    scores = (torch.rand(2, count) ** 3).sort(descending=True).values
    return torch.cat([centres - halves, centres + halves], -1), scores, torch.randint(3, (2, count))


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(("count", "rows"), [(1, 5), (40, 100), (300, 20), (600, 600)])
def test_it_keeps_what_torchvision_keeps(native, count, rows):
    for seed, iou in enumerate((0.3, 0.5, 0.7)):
        candidates, limits = crowded(count, seed), {"iou": iou, "min_score": 0.02, "max_detections": rows}
        expected = reference_suppress(*candidates, **limits)
        torch.testing.assert_close(suppress(*candidates, native=native, **limits), expected, atol=0, rtol=0)


@pytest.mark.parametrize("native", [False, True])
def test_classes_do_not_suppress_each_other_and_spare_rows_are_zero(native):
    boxes = torch.tensor([[[-5.0, 0, 10, 10]] * 4])
    scores, labels = torch.tensor([[0.75, 0.6, 0.5, 0.01]]), torch.tensor([[1, 1, 2, 0]])
    found = suppress(boxes, scores, labels, iou=0.5, min_score=0.02, max_detections=3, native=native)
    assert [part[0].tolist() for part in found] == [
        [[-5, 0, 10, 10]] * 2 + [[0] * 4],
        [0.75, 0.5, 0],
        [1, 2, 0],
        2,
    ]


@pytest.mark.parametrize("length", [ROUNDS + 1, 3 * ROUNDS])
def test_a_chain_longer_than_the_rounds_loses_no_box(length):
    """Each box overlaps only its neighbours, so greedy suppression keeps every other one."""
    lefts = torch.arange(length) * 3.0
    boxes = torch.stack([lefts, lefts * 0, lefts + 10, lefts * 0 + 10], -1)[None]
    scores, labels = torch.linspace(0.9, 0.5, length)[None], torch.zeros(1, length).long()
    kept, _, _, count = suppress(
        boxes, scores, labels, iou=0.5, min_score=0.1, max_detections=length, native=False
    )
    found, wanted = set(kept[0, :count, 0].tolist()), set(lefts[::2].tolist())
    assert found == wanted if length == ROUNDS + 1 else found >= wanted
