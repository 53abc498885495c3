import copy

import pytest

torch = pytest.importorskip("torch")

from timm.models.resnet import BasicBlock

from godiff_edge.errors import UserError
from godiff_edge.models.backbone import create_backbone
from godiff_edge.models.detector import Target
from godiff_edge.models.edge import STRIDE, cell_centres, decode
from godiff_edge.models.edge_loss import edge_losses
from godiff_edge.models.pruning import prune_blocks

CENTRES = cell_centres(torch.zeros(1, 1, 8, 8))
NO_BOXES = torch.zeros(0, 4)


def losses_of(logits, offsets, target):
    return edge_losses(logits, decode(offsets, CENTRES), CENTRES, STRIDE, [target])


@pytest.mark.parametrize("box", [[8.5, 8.5, 11.0, 11.5], [3.0, 10.0, 60.0, 50.0]])
def test_the_loss_leads_to_the_object_even_one_between_cell_centres(box):
    logits, offsets = (
        torch.full((1, 64, 2), -4.0, requires_grad=True),
        torch.zeros(1, 64, 4, requires_grad=True),
    )
    optimizer = torch.optim.Adam([{"params": logits, "lr": 0.1}, {"params": offsets, "lr": 0.02}])
    for _ in range(200):
        optimizer.zero_grad()
        sum(
            losses_of(logits, offsets, Target(torch.tensor([box]), torch.tensor([1]), NO_BOXES)).values()
        ).backward()
        optimizer.step()
    cell, label = divmod(logits.argmax().item(), 2)
    assert label == 1
    assert logits.max() > 0
    assert decode(offsets, CENTRES)[0, cell].tolist() == pytest.approx(box, abs=1.5)


def test_false_alarms_count_except_in_ignored_regions():
    logits = torch.zeros(1, 64, 2, requires_grad=True)
    target = Target(NO_BOXES, torch.zeros(0, dtype=torch.int64), torch.tensor([[0.0, 0.0, 64.0, 16.0]]))
    sum(losses_of(logits, torch.zeros(1, 64, 4), target).values()).backward()
    assert not logits.grad[0, :16].any()
    assert (logits.grad[0, 16:] > 0).all()


def test_pruning_removes_the_channels_that_do_nothing():
    torch.manual_seed(0)
    stage = torch.nn.Sequential(BasicBlock(8, 8)).eval()
    with torch.no_grad():
        stage[0].bn1.bias[[1, 6]] = -50
        stage[0].conv2.weight[:, 3] = 0
    pruned, features = copy.deepcopy(stage), torch.randn(2, 8, 6, 6)
    prune_blocks([pruned], [5])
    assert pruned[0].conv1.weight.shape[0] == 5
    torch.testing.assert_close(pruned.eval()(features), stage(features))


@pytest.mark.parametrize("name", ["resnet10t", "mobilenetv3_small_050", "convnext_atto", "regnetx_002"])
def test_timm_backbones_give_their_stages(name):
    backbone, from_stages = create_backbone(name, (4, 8, 16, 32), pretrained=False), []
    for stage in backbone.stages():
        stage.register_forward_hook(lambda _, __, output: from_stages.append(output.shape))
    maps = backbone(torch.zeros(2, 64, 96, 3, dtype=torch.uint8))
    expected = [(2, channels, 16 >> level, 24 >> level) for level, channels in enumerate(backbone.channels)]
    assert [each.shape for each in maps] == from_stages == expected


@pytest.mark.parametrize(("name", "message"), [("resnet_18", "resnet18"), ("test_vit", "strides")])
def test_an_unfit_backbone_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        create_backbone(name, (4, 8, 16, 32), pretrained=False)


def test_cells_near_a_large_objects_centre_learn_its_box_and_are_spared():
    centres = cell_centres(torch.zeros(1, 1, 32, 32))
    logits, offsets = (torch.zeros(1, 1024, size, requires_grad=True) for size in (2, 4))
    target = Target(torch.tensor([[4.0, 4.0, 244.0, 244.0]]), torch.tensor([1]), NO_BOXES)
    sum(edge_losses(logits, decode(offsets, centres), centres, STRIDE, [target]).values()).backward()
    near, far = 15 * 32 + 18, 31  # Three cells from the centre, and a corner of the map.
    assert offsets.grad[0, near].any() and not offsets.grad[0, far].any()
    assert logits.grad[0, near, 1] < logits.grad[0, far, 1] / 100
    assert logits.grad[0, near, 0] == logits.grad[0, far, 0]
