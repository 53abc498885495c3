# The edge detector on source images alone: the control for edge-godiff and for ablations.
#   godiff-edge train edge-baseline --data DAY/train --val DAY/val --out runs/edge-baseline
seed: 0
model:
  family: edge
  backbone: resnet18.a1_in1k
  block_widths: [64, 128, 192, 64]  # Street objects are small, so the last stage does little.
  input_size: [640, 384]
train:
  steps: 4400
  batch: 8
  optimizer: muon
  learning_rate: 0.011
  backbone_rate: 0.5
  frozen_stages: 1
crops:
  size: [320, 256]
  zoom: [0.75, 1.6]
  stretch: 0.2
  balance: 0.75
  mosaic: 0.75
  tile_margin: 36
