"""Class-aware non-maximum suppression with outputs of fixed shape.

Both entry points take boxes [B, N, 4], scores [B, N] in falling order and labels [B, N]. They return boxes
[B, D, 4], scores [B, D], labels int32 [B, D] and count int32 [B], with zeros in the rows from `count` on.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import batched_nms, nms

Suppressed = tuple[Tensor, Tensor, Tensor, Tensor]

# Each round settles one more link in a chain of boxes that suppress each other. After an even number, a
# longer chain can leave a duplicate but cannot lose a box.
ROUNDS = 16


def suppress(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    *,
    iou: float,
    min_score: float,
    max_detections: int,
    native: bool,
) -> Suppressed:
    """For export. With `native` it uses ONNX's NonMaxSuppression; without, no size depends on the data."""
    valid = scores >= min_score
    kept = survivors(_classes_apart(boxes, labels), valid, iou, native)
    return first_kept(boxes, scores, labels, kept, max_detections)


def reference_suppress(
    boxes: Tensor, scores: Tensor, labels: Tensor, *, iou: float, min_score: float, max_detections: int
) -> Suppressed:
    """The same through torchvision, for inference in torch."""
    kept = torch.zeros_like(scores, dtype=torch.bool)
    for image in range(len(boxes)):
        kept[image, batched_nms(boxes[image].float(), scores[image].float(), labels[image], iou)] = True
    return first_kept(boxes, scores, labels, kept & (scores >= min_score), max_detections)


def survivors(boxes: Tensor, valid: Tensor, iou: float, native: bool) -> Tensor:
    """Which of the `valid` [B, N] boxes, given best first, greedy suppression keeps."""
    if native:
        return torch.stack([_native_survivors(boxes[i], valid[i], iou) for i in range(len(boxes))])
    x1, y1, x2, y2 = (boxes[..., side : side + 1] for side in range(4))  # Each [B, N, 1].
    width = (torch.minimum(x2, x2.transpose(1, 2)) - torch.maximum(x1, x1.transpose(1, 2))).relu()
    height = (torch.minimum(y2, y2.transpose(1, 2)) - torch.maximum(y1, y1.transpose(1, 2))).relu()
    # overlap / (a + b - overlap) > iou, without the division.
    share = (x2 - x1) * (y2 - y1) * (iou / (1 + iou))
    order = torch.arange(boxes.shape[1], device=boxes.device, dtype=boxes.dtype)
    beats = ((width * height > share + share.transpose(1, 2)) & (order[:, None] < order)).float()
    # Greedy suppression is the fixed point of "a box stays unless a better one that stays overlaps it".
    kept = candidates = valid[:, None].float()
    for _ in range(ROUNDS):
        kept = (candidates - kept @ beats).relu()
    return kept[:, 0] > 0.5


def first_kept(boxes: Tensor, scores: Tensor, labels: Tensor, kept: Tensor, rows: int) -> Suppressed:
    """Move the first `rows` boxes that are `kept` [B, N] to the front, and zero the rest."""
    candidates = int(scores.shape[1])
    # Ranks rather than scores, since back ends break ties in TopK differently.
    ranks = torch.arange(candidates, 0, -1, device=scores.device, dtype=torch.float32)
    ranks, chosen = (kept.float() * ranks).topk(min(rows, candidates))
    if rows > candidates:
        ranks, chosen = (functional.pad(part, (0, rows - candidates)) for part in (ranks, chosen))
    filled = ranks > 0
    return (
        torch.where(filled[..., None], take_rows(boxes, chosen), 0.0),
        torch.where(filled, take_rows(scores, chosen), 0.0),
        take_rows(labels, chosen).int() * filled.int(),
        filled.float().sum(1).int(),
    )


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`values[b, rows[b]]` for each image b, as one plain Gather."""
    batch, count = int(values.shape[0]), int(values.shape[1])
    starts = torch.arange(batch, device=rows.device)[:, None] * count
    return values.flatten(0, 1)[rows + starts]


def _classes_apart(boxes: Tensor, labels: Tensor) -> Tensor:
    """Shift each class sideways, to where it can overlap no other."""
    return boxes + labels[..., None].to(boxes.dtype) * (boxes.max() - boxes.min() + 1)


def _native_survivors(boxes: Tensor, valid: Tensor, iou: float) -> Tensor:
    # The operator's time grows with the square of its input, and most candidates are not valid.
    rows = valid.nonzero()[:, 0]
    kept = rows[nms(boxes[rows], (len(valid) - rows).to(boxes.dtype), iou)]
    return torch.zeros_like(valid, dtype=boxes.dtype).index_fill(0, kept, 1.0) > 0.5
