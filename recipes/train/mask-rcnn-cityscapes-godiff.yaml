# mask-rcnn-cityscapes-baseline with GoDiff, at equal steps. Rendered weather leaves the masks true. Fog and
# snow are left out of it, since they are among the corruptions that are scored.
#   godiff-edge train mask-rcnn-cityscapes-godiff --data CITYSCAPES --out runs/mask-rcnn-cityscapes-godiff
seed: 0
model:
  family: mask-rcnn
  backbone: resnet50.a1_in1k
  input_size: [2048, 1024]
  proposals: 1000
train:
  steps: 24000
  batch: 8
  optimizer: adamw
  learning_rate: 1.5e-4
  weight_decay: 0.05
  warmup: 0.02
  clip_norm: 10
  frozen_stages: 1
  frozen_norms: true
crops:
  size: [1024, 1024]
  zoom: [0.78, 1.0]
  colour: 0
pseudo:
  generator: render
  weathers: [night-sunny, dusk-rainy, night-rainy]
  paired: true
csn:
  probability: 0.1
  most_layers: 2
  covariance_weight: 0.2
