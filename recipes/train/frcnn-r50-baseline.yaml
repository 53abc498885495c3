# Faster R-CNN R50-FPN on source data alone. Sized for the full Diverse Weather Dataset on one GPU: 12
# passes over its 19,395 training frames.
#   godiff-edge train frcnn-r50-baseline --data DWD/daytime-sunny --out runs/frcnn-r50-baseline
seed: 0
model:
  family: faster-rcnn
  backbone: resnet50.a1_in1k
  input_size: [1088, 608]
train:
  steps: 30000
  batch: 8
  optimizer: adamw
  learning_rate: 1.5e-4
  weight_decay: 0.05
  warmup: 0.02
  clip_norm: 10
  frozen_stages: 1
  frozen_norms: true
