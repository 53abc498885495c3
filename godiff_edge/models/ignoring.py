"""Which predictions an ignored region excuses from being background."""

import torch
from torch import Tensor

# An overlap of this IoU with an object already keeps an anchor from being background.
_LEAST_SHARE = 0.3


def in_ignored_region(boxes: Tensor, regions: Tensor) -> Tensor:
    """For `boxes` [..., 4]: whether a good part of each lies in one of `regions` [m, 4].

    The measure is the share of the box and not IoU, since one person in a crowd has little IoU with it.
    """
    boxes = boxes[..., None, :]
    sides = torch.minimum(boxes[..., 2:], regions[:, 2:]) - torch.maximum(boxes[..., :2], regions[:, :2])
    areas = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)
    return (sides.clamp(min=0).prod(-1) > _LEAST_SHARE * areas).any(-1)
