"""From letterboxed `uint8` frames to what a `transformers` detector expects."""

from typing import Any

import torch
from torch import Tensor, nn

from godiff_edge.data.letterbox import PAD_VALUE
from godiff_edge.models.detector import FullPrecision

_LEAST_SIDE = 32  # One cell of DETR's map, so that a blank frame still has something to attend to.


class Content(FullPrecision):
    """Where the frame ends and the letterbox's padding begins: a mask [B, H, W], and sizes [B, 2].

    A graph is given only pixels, so padding is the last rows and columns that hold nothing but its value.
    """

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        batch, height, width, _ = (int(size) for size in values.shape)
        differences = (values - PAD_VALUE).abs()
        columns = differences.amax(1).amax(2)
        rows = differences.reshape(batch, height, -1).amax(2)
        xs, ys = (torch.arange(1, count + 1, device=values.device).float() for count in (width, height))
        right, bottom = (
            (lines.clamp(max=1.0) * places).amax(1, keepdim=True).clamp(min=_LEAST_SIDE)
            for lines, places in ((columns, xs), (rows, ys))
        )
        mask = (ys <= bottom).float()[:, :, None] * (xs <= right).float()[:, None]
        return mask, torch.cat([right, bottom], 1)


class Inputs(nn.Module):
    """Gives the model's arguments, and the widths and heights [B, 2] of which its boxes are shares.

    DETR learnt on padded batches, and places boxes within the frame. It does so even without a mask, since
    it knows the padding by its grey, so it has to be told. The others place boxes within the whole canvas.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, processor: Any) -> None:
        super().__init__()
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0.0], [1.0])
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(1, -1, 1, 1))
        self.content = Content() if processor.do_pad else None

    def forward(self, images: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        values = images.float()
        arguments = {"pixel_values": (values.permute(0, 3, 1, 2) - self.mean) / self.std}
        if self.content is None:
            batch, height, width, _ = (int(size) for size in images.shape)
            return arguments, values.new_tensor([(width, height)] * batch)
        arguments["pixel_mask"], sizes = self.content(values)
        return arguments, sizes
