# The edge detector pruned to half the latency, on source images alone.
#   godiff-edge train edge-nano --data DAY/train --val DAY/val --out runs/edge-nano
seed: 0
model:
  family: edge
  backbone: resnet18.a1_in1k
  block_widths: [16, 32, 64, 32]
  neck_channels: 48
  input_size: [640, 384]
train:
  steps: 4600
  batch: 4
  learning_rate: 0.008
crops:
  size: [320, 256]
  zoom: [0.85, 1.4]
  balance: 0.9
  mosaic: 0.5
