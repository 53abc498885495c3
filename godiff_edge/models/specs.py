"""The `model` section of a training recipe. Free of torch, so that a wrong recipe is refused at once."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, PositiveInt

from godiff_edge.settings import Settings

Side = Annotated[int, Field(ge=64, le=4096, multiple_of=32)]  # Pixels; 32 is the coarsest stride.


class CommonSpec(Settings):
    input_size: tuple[Side, Side] = (640, 384)  # Width, height.
    pretrained: bool = True
    max_detections: int = Field(100, ge=1, le=1000)
    min_score: float = Field(0.02, gt=0, lt=1)  # The graph drops what scores less.


class EdgeSpec(CommonSpec):
    family: Literal["edge"]
    backbone: str = "resnet18.a1_in1k"  # Any timm model with features at strides 4 to 32.
    # Prunes a ResNet: the channels left inside the blocks of each stage.
    block_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = None
    neck_channels: int = Field(64, ge=8, le=512)
    nms_iou: float = Field(0.5, gt=0, lt=1)


class OALossSpec(Settings):
    class_weight: float = Field(10, ge=0)  # Of the divergence between the two views' RoI classes.
    objectness_weight: float = Field(0.1, ge=0)  # The same for their anchors.
    contrast_weight: float = Field(0.01, ge=0)
    temperature: float = Field(0.06, gt=0)


class RCNNSpec(CommonSpec):
    family: Literal["faster-rcnn", "mask-rcnn"]
    backbone: str = "resnet50.a1_in1k"  # Any timm model with features at strides 4 to 32.
    neck_channels: int = Field(256, ge=8, le=512)
    head_channels: int = Field(1024, ge=8, le=4096)
    smallest_anchor: int = Field(32, ge=8, le=128)  # Pixels, at stride 4. It doubles with each level.
    rois_per_image: int = Field(512, ge=8, le=2048)  # Sampled in training.
    proposals: int = Field(300, ge=1, le=1500)  # Classified at inference.
    nms_iou: float = Field(0.5, gt=0, lt=1)
    oa_loss: OALossSpec | None = None  # Here, since it adds a small head. Nothing of it is exported.


class TransformerSpec(CommonSpec):
    family: Literal["detr", "rtdetr-v2", "d-fine"]
    checkpoint: str | None = None  # A hub name or a folder. By default, the family's usual COCO model.
    # Fields of the `transformers` configuration. They change the checkpoint's or, without pretrained
    # weights, the library's default.
    config: dict[str, JsonValue] = {}


ModelSpec = Annotated[EdgeSpec | RCNNSpec | TransformerSpec, Field(discriminator="family")]
