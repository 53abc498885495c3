import math
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

from scipy.spatial.distance import jensenshannon
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign

from godiff_edge.errors import UserError
from godiff_edge.models.rcnn_oaloss import background_boxes, contrast_loss, jensen_shannon
from godiff_edge.models.rcnn_pooling import FixedShapePooling, as_table, pool_for_training, shapes_of
from godiff_edge.models.rcnn_proposals import Anchors
from tests.tiny_models import SIZE, tiny_batch, tiny_detector


def test_pooling_equals_torchvision_on_every_level_and_at_the_edges():
    torch.manual_seed(0)
    maps = [torch.randn(2, 3, 544 // stride, 640 // stride) for stride in (4, 8, 16, 32)]
    limits = torch.tensor([640.0, 544.0])
    sides = torch.minimum(700 ** torch.rand(2, 200, 1) * (0.5 + torch.rand(2, 200, 2)), limits)
    corners = torch.rand(2, 200, 2) * (limits - sides)
    boxes = torch.cat([corners, corners + sides], -1)
    boxes[0, :5] = torch.tensor(
        [[639, 543, 640, 544], [0, 0, 640, 544], [0, 0, 0, 0], [8, 8, 120, 120], [8, 8, 232, 232]]
    )
    expected = MultiScaleRoIAlign(list("abcd"), 7, 2)(
        dict(zip("abcd", maps, strict=True)), list(boxes), [(544, 640)]
    )
    table, shapes = as_table(maps), shapes_of(maps)
    for pooled in (
        pool_for_training(table, shapes, list(boxes), 7),
        FixedShapePooling(7)(table, shapes, boxes).permute(0, 3, 1, 2),
    ):
        torch.testing.assert_close(pooled, expected, atol=2e-4, rtol=0)


def test_anchors_are_torchvisions_and_stay_exact_in_bf16():
    ours = Anchors(32)
    maps = [torch.zeros(1, 1, 320 // stride, 1024 // stride) for stride in (4, 8, 16, 32, 64)]
    images = ImageList(torch.zeros(1, 3, 320, 1024), [(320, 1024)])
    expected = AnchorGenerator(((32,), (64,), (128,), (256,), (512,)), ((0.5, 1.0, 2.0),) * 5)(images, maps)
    assert torch.equal(ours(images, [level.bfloat16() for level in maps])[0], expected[0])


def test_losses_and_gradients_equal_torchvisions_own():
    detector = tiny_detector("mask-rcnn", steps=3).train()
    images, targets = tiny_batch(7)

    def theirs():
        maps = {str(level): values for level, values in enumerate(detector.pyramid(images))}
        wanted = [{"boxes": each.boxes, "labels": each.labels + 1, "masks": each.masks} for each in targets]
        sizes = [SIZE[::-1]] * 2
        proposals, losses = detector.rpn(ImageList(images, sizes), maps, wanted)
        return losses | detector.heads(maps, proposals, sizes, wanted)[1]

    results = []
    for compute in (theirs, lambda: detector(images, targets)):
        torch.manual_seed(1)  # Both sample the same anchors and RoIs.
        losses = torch.stack(list(compute().values()))
        results.append((losses, torch.autograd.grad(losses.sum(), list(detector.parameters()))))
    torch.testing.assert_close(results[1], results[0], atol=1e-4, rtol=1e-3)


def test_an_object_without_a_mask_does_not_teach_the_mask_head():
    detector = tiny_detector("mask-rcnn", steps=0).train()
    images, targets = tiny_batch()
    assert detector(images, targets)["mask"] > 0
    assert detector(images, [replace(each, masks=each.masks * 0) for each in targets])["mask"] == 0
    with pytest.raises(UserError, match="needs data with masks"):
        detector(images, [replace(each, masks=None) for each in targets])


def test_jensen_shannon_equals_scipys():
    first, second = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0)) * 3
    expected = (jensenshannon(first.softmax(1), second.softmax(1), axis=1) ** 2).sum()
    assert jensen_shannon(first, second).item() == pytest.approx(expected, rel=1e-4)


def test_contrast_loss_follows_its_definition():
    labels = torch.tensor([0, 0, 0] + [1] * 6 + [2] * 5)
    count = len(labels)
    projected = torch.randn(2 * count, 5, generator=torch.Generator().manual_seed(0))
    similarity = (torch.cosine_similarity(projected[:, None], projected, dim=2) / 0.06).tolist()
    both, terms = labels.tolist() * 2, []
    for row, label in enumerate(both):
        others = [other for other in range(2 * count) if other != row]
        positives = (
            [other for other in others if both[other] == label] if label else [(row + count) % (2 * count)]
        )
        total = math.log(sum(math.exp(similarity[row][other]) for other in others))
        terms.append(sum(total - similarity[row][other] for other in positives) / len(positives))
    assert contrast_loss(projected, labels, 0.06).item() == pytest.approx(sum(terms) / len(terms), rel=1e-4)
    labels[3] = 0  # That leaves ten objects, too few to compare.
    assert contrast_loss(projected, labels, 0.06) == 0


def with_views(targets, views):
    regions = torch.tensor([[4.0, 4, 30, 40]])
    return [
        replace(each, mixed=view, mixed_regions=regions) for each, view in zip(targets, views, strict=True)
    ]


def test_oa_loss_measures_the_views_difference_and_detection_sees_only_the_clean_one():
    detector = tiny_detector("faster-rcnn", steps=0, oa_loss={}).train()
    images, targets = tiny_batch(count=6)
    torch.manual_seed(0)
    same = detector(images, with_views(targets, images))
    torch.manual_seed(0)
    different = detector(images, with_views(targets, 255 - images))
    for name in ("objectness", "proposal_box", "class", "box"):
        assert same[name] == different[name]
    for name in ("oa_class", "oa_objectness"):
        assert abs(same[name]) < different[name] / 20
    assert 0 < same["oa_contrast"] < different["oa_contrast"]
    sum(different.values()).backward()
    assert all(weight.grad.any() for weight in detector.oa_loss.parameters())


def test_extra_background_boxes_avoid_objects_and_ignored_regions():
    _, (target,) = tiny_batch(count=1)
    free = torch.tensor([[100.0, 0, 120, 20]])
    target = replace(target, mixed_regions=torch.cat([target.boxes, free]))
    (boxes,) = background_boxes([target], SIZE)
    assert torch.equal(boxes[:1], free) and len(boxes) > 5
    assert (boxes >= 0).all() and (boxes <= torch.tensor(SIZE * 2) + 1e-3).all()
    (boxes,) = background_boxes([replace(target, ignored=torch.tensor([[0.0, 0, *SIZE]]))], SIZE)
    assert len(boxes) == 0
