"""How the edge detector learns: which cells answer for an object, and what they should say.

Shapes: B images, A cells, M objects (padded to the batch's most), K candidate cells per object, C classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import generalized_box_iou_loss

from godiff_edge.models.detector import Target

_CANDIDATES = 12
_BOX_WEIGHT = 2.0
_LEAST_CLOSENESS = 0.2  # For a cell to learn the box of an object for which it does not answer.
_NEIGHBOURS_WEIGHT = 4  # The most that those cells weigh together, against 1 for each that answers.


def edge_losses(
    logits: Tensor, boxes: Tensor, centres: Tensor, stride: int, targets: list[Target]
) -> dict[str, Tensor]:
    """`logits` is [B, A, C], `boxes` [B, A, 4] and `centres` [A, 2].

    A cell's score is trained towards the IoU of its box (quality focal loss), so that scores rank boxes.
    """
    truth = _padded([target.boxes for target in targets])
    labels = _padded([target.labels for target in targets])
    image, cell, owner, quality = _assign(logits.detach(), boxes.detach(), centres, stride, truth, labels)

    wanted = torch.zeros_like(logits)
    wanted[image, cell, labels[image, owner]] = quality
    counted = ~_covered(centres, _padded([target.ignored for target in targets]), stride)
    counted[image, cell] = True
    focal = (
        F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        * (logits.sigmoid() - wanted) ** 2
    )

    # The cells around a large object's centre see much the same. Punished as background, they would hold its
    # score down, and the one that then wins might never have learnt the box.
    closeness, nearest = _closeness(centres, truth)
    closeness[image, cell] = 0
    spared = torch.zeros_like(logits).scatter_(2, labels.gather(1, nearest)[..., None], closeness[..., None])
    crowd = torch.zeros_like(truth[..., 0]).scatter_add_(1, nearest, closeness) / _NEIGHBOURS_WEIGHT
    near = (closeness > _LEAST_CLOSENESS).nonzero(as_tuple=True)
    weight = torch.cat([torch.ones_like(quality), (closeness / crowd.clamp(min=1).gather(1, nearest))[near]])
    misplacement = generalized_box_iou_loss(
        torch.cat([boxes[image, cell], boxes[near]]),
        torch.cat([truth[image, owner], truth[near[0], nearest[near]]]),
    )
    return {
        "class": ((focal * (1 - spared) ** 4).sum(-1) * counted).sum()
        / quality.sum().clamp(min=len(targets)),
        "box": _BOX_WEIGHT * misplacement @ weight / weight.sum().clamp(min=1),
    }


def _closeness(centres: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """[B, A] each: from 1 at an object's centre to 0.01 at its edge, and which object that is."""
    sides = (truth[..., 2:] - truth[..., :2])[:, :, None]
    middle, spread = truth[:, :, None, :2] + sides / 2, (sides / 6).clamp(min=1e-3)
    across, down = (((centres[:, axis] - middle[..., axis]) / spread[..., axis]) ** 2 for axis in (0, 1))
    distance, nearest = (across + down).min(1)
    return (-distance.clamp(max=50) / 2).exp(), nearest


def _padded(rows: list[Tensor]) -> Tensor:
    """[B, M, ...], padded with zeros. M is at least 1, so that an empty batch takes the ordinary path."""
    return pad_sequence([*rows, rows[0].new_zeros(1, *rows[0].shape[1:])], batch_first=True)[:-1]


def _covered(centres: Tensor, regions: Tensor, stride: int) -> Tensor:
    """[B, A]: the cells that touch a region."""
    low, high = regions[:, :, None, :2], regions[:, :, None, 2:]
    return ((centres > low - stride / 2) & (centres < high + stride / 2) & (high > low)).all(-1).any(1)


def _iou(first: Tensor, second: Tensor) -> Tensor:
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    areas = [(box[..., 2:] - box[..., :2]).prod(-1) for box in (first, second)]
    return shared / (areas[0] + areas[1] - shared).clamp(min=1e-6)


def _assign(
    logits: Tensor, boxes: Tensor, centres: Tensor, stride: int, truth: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The image, cell, object and IoU of each positive cell.

    An object takes the cells near its centre that already predict it best, and more of them the better they
    are. They may lie outside its box, so an object smaller than a cell is still learnt.
    """
    sides = truth[..., 2:] - truth[..., :2]
    spread = (sides / 4).clamp(min=stride)[:, :, None]
    middle = (truth[..., :2] + sides / 2)[:, :, None]
    across, down = (((centres[:, axis] - middle[..., axis]) / spread[..., axis]) ** 2 for axis in (0, 1))
    distance, cells = (across + down).topk(_CANDIDATES, largest=False)  # [B, M, K]

    image = torch.arange(len(truth), device=truth.device)[:, None, None].expand_as(cells)
    owner = torch.arange(truth.shape[1], device=truth.device)[None, :, None].expand_as(cells)
    iou = _iou(boxes[image, cells], truth[:, :, None])
    fitness = (
        (iou + 0.05) ** 2 * logits[image, cells, labels[..., None]].sigmoid() ** 0.25 * (-distance).exp()
    )
    rank = fitness.argsort(descending=True).argsort()
    chosen = (rank < iou.sum(-1, keepdim=True).clamp(min=1)) & (sides[..., :1] > 0)

    # A cell that two objects want goes to the one that ranks it higher, then to the one that it fits better.
    claim = torch.where(chosen, _CANDIDATES - rank + iou, 0)
    strongest = claim.new_zeros(logits.shape[:2]).scatter_reduce_(
        1, cells.flatten(1), claim.flatten(1), "amax"
    )
    positive = (chosen & (claim == strongest[image, cells])).nonzero(as_tuple=True)
    return image[positive], cells[positive], owner[positive], iou[positive]
