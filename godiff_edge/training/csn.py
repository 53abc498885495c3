"""Cross-Style Normalization and the covariance matching loss (GoDiff, Eq. 8 to 14).

A batch is two halves: source images, then their partners in another style, in the same order.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EPSILON = 1e-5
_MATCHED_LAYERS = 2  # Style lives in the shallow stages; deep ones hold what the detector needs.


@dataclass
class Matching:
    """Collects the covariance losses of the forward pass inside `cross_style`."""

    losses: list[Tensor] = field(default_factory=list)

    @property
    def loss(self) -> Tensor:
        return torch.stack(self.losses).mean() if self.losses else torch.zeros(())


@contextmanager
def cross_style(
    layers: Sequence[nn.Module],
    *,
    probability: float = 0.1,
    most_layers: int = 2,
    covariance: str | None = "correlation",
    valid: Tensor | None = None,
) -> Iterator[Matching]:
    """Apply CSN to one forward pass. It is hooks alone: no parameter is added, and nothing stays behind.

    Each of `layers` returns one [B, C, h, w] tensor, and swaps styles with `probability`, up to
    `most_layers` of them. `covariance` is "correlation", "gram", or None where the halves aren't aligned.
    `valid` is [B, H, W], false on padding. Layers in evaluation mode are left alone.
    """
    fired = (torch.rand(len(layers)) < probability).nonzero().flatten()
    swapping = fired[torch.randperm(len(fired))[:most_layers]].tolist()
    matching = Matching()

    def hook(layer: nn.Module, _: object, features: Tensor) -> Tensor:
        matches = covariance is not None and features.requires_grad and len(matching.losses) < _MATCHED_LAYERS
        swaps = list(layers).index(layer) in swapping
        if not layer.training or not (matches or swaps):
            return features
        if len(features) % 2:
            raise ValueError(
                f"CSN pairs the halves of a batch, so its size must be even, not {len(features)}."
            )
        weights = None if valid is None else F.interpolate(valid[:, None].float(), features.shape[2:])
        with torch.autocast(features.device.type, enabled=False):
            swapped = swap_styles(features, _partners(len(features)), weights) if swaps else features
            if matches and covariance == "gram":
                matching.losses.append(gram_loss(swapped, weights))
            elif matches:  # A swap leaves correlations as they are.
                matching.losses.append(correlation_loss(features, weights))
        return swapped

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(hook))
        yield matching


def _partners(batch: int) -> Tensor:
    """A random pairing of the first half with the second, so that no image meets itself or its own style."""
    order = torch.randperm(batch // 2)
    return torch.cat([order + batch // 2, order.argsort()])


def _centred(
    features: Tensor, weights: Tensor | None, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor, Tensor | int]:
    """Deviations [B, h * w, C], zero on padding; the means [B, 1, C]; and the number of valid positions."""
    rows = _rows(features, dtype)
    if weights is None:
        mean = rows.mean(1, keepdim=True)
        return rows - mean, mean, rows.shape[1]
    mask = _rows(weights, dtype)
    count = mask.float().sum(1, keepdim=True).clamp(min=1)
    mean = (mask.mT @ rows / count).to(dtype)
    return (rows - mean) * mask, mean, count


def _rows(features: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    # In this order the gradient comes back channels last too.
    return features.permute(0, 2, 3, 1).flatten(1, 2).to(dtype)


def swap_styles(features: Tensor, partners: Tensor, weights: Tensor | None = None) -> Tensor:
    """Give each image the channel means and spreads of `partners[image]` (Eq. 11 and 12)."""
    deviations, mean, count = _centred(features, weights)
    spread = (deviations.square().sum(1, keepdim=True) / count + EPSILON).sqrt()
    scale = spread[partners] / spread
    shift = mean[partners] - mean * scale
    return (features * scale.mT[..., None] + shift.mT[..., None]).to(features.dtype)


def correlation_loss(features: Tensor, weights: Tensor | None = None) -> Tensor:
    """Pull each partner's channel correlations towards its source's, by mean squared error."""
    source, partner = features.chunk(2)
    masks = (None, None) if weights is None else weights.chunk(2)
    return F.mse_loss(_correlation(partner, masks[1]), _correlation(source.detach(), masks[0]))


def _correlation(features: Tensor, weights: Tensor | None) -> Tensor:
    # BF16 halves the cost, and its products are summed in FP32. FP16 would overflow.
    dtype = torch.bfloat16 if features.dtype == torch.bfloat16 else torch.float32
    deviations, _, count = _centred(features, weights, dtype)
    covariance = (deviations.mT @ deviations).float() / count
    # Standardising the small matrix is the same as standardising the large map, and far cheaper.
    scale = (covariance.diagonal(dim1=1, dim2=2) + EPSILON).rsqrt()
    return covariance * scale[:, :, None] * scale[:, None, :]


def gram_loss(features: Tensor, weights: Tensor | None = None) -> Tensor:
    """Eq. 13 and 14 as printed. It grows with the map's size, so it needs a very small weight."""
    rows = _rows(features) if weights is None else _rows(features) * _rows(weights)
    source, partner = (rows.mT @ rows).chunk(2)
    return torch.linalg.matrix_norm(source - partner).mean()
