"""A very small detector of each family, which needs no download."""

from pydantic import TypeAdapter

from godiff_edge.models.specs import ModelSpec

CLASSES = ("car", "person", "bike")
SIZE = (128, 96)

_RCNN = {
    "backbone": "test_resnet",
    "neck_channels": 16,
    "head_channels": 32,
    "smallest_anchor": 16,
    "rois_per_image": 32,
    "proposals": 24,
}
_TRANSFORMER = {
    "d_model": 32,
    "num_queries": 12,
    "encoder_layers": 1,
    "encoder_ffn_dim": 32,
    "encoder_attention_heads": 2,
    "decoder_layers": 2,
    "decoder_ffn_dim": 32,
    "decoder_attention_heads": 2,
}
_REAL_TIME = _TRANSFORMER | {
    "encoder_hidden_dim": 32,
    "encoder_in_channels": [16, 24, 32],
    "decoder_in_channels": [32, 32, 32],
    "num_denoising": 8,
    "freeze_backbone_batch_norms": False,
}
_TIMM = {"model_type": "timm_backbone", "backbone": "test_resnet", "out_indices": [1, 2, 3, 4]}
_RESNET = {
    "model_type": "rt_detr_resnet",
    "embedding_size": 8,
    "hidden_sizes": [8, 16, 24, 32],
    "depths": [1, 1, 1, 1],
    "layer_type": "basic",
    "out_indices": [2, 3, 4],
}
_HGNET = {
    "model_type": "hgnet_v2",
    "hidden_sizes": [8, 16, 24, 32],
    "stem_channels": [3, 8, 8],
    "stage_in_channels": [8, 8, 16, 24],
    "stage_mid_channels": [8, 8, 8, 8],
    "stage_out_channels": [8, 16, 24, 32],
    "stage_num_blocks": [1, 1, 1, 1],
    "stage_numb_of_layers": [1, 1, 1, 1],
    "out_indices": [2, 3, 4],
}
_SECTIONS = {
    "edge": {"backbone": "test_resnet", "neck_channels": 16},
    "faster-rcnn": _RCNN,
    "mask-rcnn": _RCNN,
    "detr": {"config": _TRANSFORMER | {"backbone_config": _TIMM, "dropout": 0.0, "init_std": 0.3}},
    "rtdetr-v2": {"config": _REAL_TIME | {"backbone_config": _RESNET}},
    "d-fine": {"config": _REAL_TIME | {"backbone_config": _HGNET, "depth_mult": 0.34, "max_num_bins": 8}},
}
FAMILIES = tuple(_SECTIONS)


def tiny_spec(family, **changes):
    common = {"family": family, "input_size": SIZE, "pretrained": False, "max_detections": 10}
    return TypeAdapter(ModelSpec).validate_python(common | _SECTIONS[family] | changes)


def tiny_batch(seed=0, count=2):
    """`uint8` images of coloured rectangles on noise, a colour per class, and their targets."""
    import torch

    from godiff_edge.models.detector import Target

    generator = torch.Generator().manual_seed(seed)
    images = torch.randint(60, 120, (count, SIZE[1], SIZE[0], 3), generator=generator, dtype=torch.uint8)
    targets = []
    for image in images:
        corners = torch.randint(0, 24, (2, 2), generator=generator) + torch.tensor([[0, 0], [64, 32]])
        boxes = torch.cat([corners, corners + torch.randint(20, 40, (2, 2), generator=generator)], 1)
        labels = torch.randint(len(CLASSES), (2,), generator=generator)
        masks = torch.zeros((2, *image.shape[:2]), dtype=torch.uint8)
        for (x1, y1, x2, y2), label, mask in zip(boxes, labels, masks, strict=True):
            image[y1:y2, x1:x2, label] += 130
            mask[y1:y2, x1:x2] = 1
        targets.append(Target(boxes.float(), labels, torch.zeros(0, 4), masks))
    return images, targets


def tiny_detector(family, steps=12, **changes):
    """In evaluation mode, after a few steps on `tiny_batch`, so that scores differ and pass `min_score`."""
    import torch

    from godiff_edge.models.families import build_detector

    torch.manual_seed(0)
    detector = build_detector(tiny_spec(family, **changes), CLASSES).train()
    for module in detector.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.5  # So that the statistics settle in so few steps.
    optimiser = torch.optim.AdamW(detector.parameters(), lr=2e-3, foreach=True)
    for step in range(steps):
        sum(detector(*tiny_batch(step)).values()).backward()
        optimiser.step()
        optimiser.zero_grad()
    return detector.eval()
