# edge-baseline with the paper's method, at equal steps: rendered pairs, CSN and the covariance loss.
#   godiff-edge train edge-godiff --data DAY/train --val DAY/val --out runs/edge-godiff
seed: 0
model:
  family: edge
  backbone: resnet18.a1_in1k
  block_widths: [64, 128, 192, 64]  # Street objects are small, so the last stage does little.
  input_size: [640, 384]
train:
  steps: 4600
  batch: 4
  learning_rate: 0.008
  backbone_rate: 0.5
  frozen_stages: 1
crops:
  size: [320, 256]
  zoom: [0.85, 1.4]
  balance: 0.9
  mosaic: 0.5
pseudo:
  generator: render
  paired: true
csn:
  probability: 0.1
  most_layers: 2
  covariance_weight: 0.2
