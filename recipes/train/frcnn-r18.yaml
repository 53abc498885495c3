# A Faster R-CNN small enough to compare methods on a CPU: the control of the `oadg` ablation.
#   godiff-edge train frcnn-r18 --data DAY/train --val DAY/val --out runs/frcnn-r18
seed: 0
model:
  family: faster-rcnn
  backbone: resnet18.a1_in1k
  input_size: [640, 384]
  neck_channels: 48
  head_channels: 256
  smallest_anchor: 16
  rois_per_image: 96
train:
  steps: 2000
  batch: 4
  learning_rate: 0.003
  backbone_rate: 0.5
  clip_norm: 10
  frozen_stages: 1
  validations: 1
crops:
  size: [256, 192]
  zoom: [0.85, 1.4]
  balance: 0.9
  mosaic: 0.5
