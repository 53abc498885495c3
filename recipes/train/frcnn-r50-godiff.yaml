# frcnn-r50-baseline with GoDiff, at equal steps: pairs in rendered weather, CSN and the covariance loss.
# Add --pseudo DIR to train on what a diffusion recipe generated.
#   godiff-edge train frcnn-r50-godiff --data DWD/daytime-sunny --out runs/frcnn-r50-godiff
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
pseudo:
  generator: render
  paired: true
csn:
  probability: 0.1
  most_layers: 2
  covariance_weight: 0.2
