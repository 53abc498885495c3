"""The edge detector: one stage, one map at stride 8, and nothing but convolutions, ReLUs and sums."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from godiff_edge.models.backbone import create_backbone
from godiff_edge.models.detector import Detector, FullPrecision, Target
from godiff_edge.models.edge_loss import edge_losses
from godiff_edge.models.pruning import prune_blocks
from godiff_edge.models.specs import EdgeSpec
from godiff_edge.models.suppression import reference_suppress, suppress

STRIDE = 8
_TYPICAL_SIDE = 16  # Pixels: what a raw size of 0 decodes to.
_CANDIDATES_PER_DETECTION = 4  # An object lights up a few neighbouring cells.
_FEWEST_CANDIDATES = 400  # A large one lights up many, and must not crowd out the rest.


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Neck(nn.Module):
    """Brings meaning up from strides 32 and 16, and the detail that small objects need down from stride 4."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.from4 = _conv(channels[0], width, 2, stride=2)
        self.from8 = _conv(channels[1], width, 1)
        self.from16 = _conv(channels[2], 2 * width, 1)
        self.from32 = _conv(channels[3], 2 * width, 1)
        self.mix16 = _conv(2 * width, width, 3)
        self.mix8 = nn.Sequential(_conv(width, width, 3), _conv(width, width, 3))

    def forward(self, maps: list[Tensor]) -> Tensor:
        coarse = self.mix16(self.from16(maps[2]) + F.interpolate(self.from32(maps[3]), scale_factor=2.0))
        return self.mix8(self.from4(maps[0]) + self.from8(maps[1]) + F.interpolate(coarse, scale_factor=2.0))


def cell_centres(raw: Tensor) -> Tensor:
    """[h * w, 2] pixel positions of the cells of a [B, C, h, w] map."""
    rows, columns = (torch.arange(side, device=raw.device, dtype=torch.float32) for side in raw.shape[2:])
    return (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1) + 0.5) * STRIDE


def decode(offsets: Tensor, centres: Tensor) -> Tensor:
    """Boxes [..., 4] from each cell's offset to the centre, in cells, and its log width and height."""
    centre = centres + offsets[..., :2] * STRIDE
    half = offsets[..., 2:].clamp(max=6).exp() * (_TYPICAL_SIDE / 2)
    return torch.cat([centre - half, centre + half], -1)


def _per_cell(raw: Tensor) -> Tensor:
    return raw.float().permute(0, 2, 3, 1).flatten(1, 2)  # [B, h * w, C]


class Selection(FullPrecision):
    """From the head's maps to detections. Only the best cells are decoded."""

    def __init__(self, spec: EdgeSpec, native: bool | None) -> None:
        """`native` as for `suppress`; None takes torchvision's suppression."""
        super().__init__()
        self.spec, self.native = spec, native

    def forward(self, logits: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
        classes = logits.shape[1]
        flat = _per_cell(logits).flatten(1)
        wanted = max(_FEWEST_CANDIDATES, _CANDIDATES_PER_DETECTION * self.spec.max_detections)
        best, index = flat.topk(min(flat.shape[1], wanted, 3000))
        cells = index // classes
        chosen = _per_cell(offsets).gather(1, cells[..., None].expand(-1, -1, 4))
        candidates = decode(chosen, cell_centres(logits)[cells]), best.sigmoid(), index - cells * classes
        iou, least, most = self.spec.nms_iou, self.spec.min_score, self.spec.max_detections
        if self.native is None:
            return reference_suppress(*candidates, iou=iou, min_score=least, max_detections=most)
        return suppress(*candidates, iou=iou, min_score=least, max_detections=most, native=self.native)


class EdgeDetector(Detector):
    def __init__(self, spec: EdgeSpec, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = create_backbone(spec.backbone, (4, 8, 16, 32), pretrained)
        if spec.block_widths:
            prune_blocks(self.backbone.stages(), spec.block_widths)
        self.neck = Neck(self.backbone.channels, spec.neck_channels)
        self.classify = nn.Conv2d(spec.neck_channels, classes, 1)
        self.locate = nn.Conv2d(spec.neck_channels, 4, 1)
        # Start from typical boxes at 1% confidence, or the background swamps the first steps.
        for head, bias in ((self.classify, -math.log(99)), (self.locate, 0.0)):
            nn.init.normal_(head.weight, std=0.01)
            nn.init.constant_(head.get_parameter("bias"), bias)

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.neck(self.backbone(images))
        return self.classify(features), self.locate(features)

    def forward(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        logits, offsets = self.maps(images)
        with torch.autocast(images.device.type, enabled=False):
            centres = cell_centres(logits)
            return edge_losses(
                _per_cell(logits), decode(_per_cell(offsets), centres), centres, STRIDE, targets
            )

    def detect(self, images: Tensor) -> dict[str, Tensor]:
        outputs = Selection(self.spec, native=None)(*self.maps(images))
        return dict(zip(("boxes", "scores", "labels", "count"), outputs, strict=True))

    def fixed_shape(self, native_operators: bool) -> nn.Module:
        return FixedShapeEdge(self, Selection(self.spec, native_operators))

    def backbone_module(self) -> nn.Module:
        return self.backbone

    def style_layers(self) -> list[nn.Module]:
        return self.backbone.stages()


class FixedShapeEdge(nn.Module):
    def __init__(self, detector: EdgeDetector, selection: Selection) -> None:
        super().__init__()
        self.detector, self.selection = detector, selection

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.selection(*self.detector.maps(images))
