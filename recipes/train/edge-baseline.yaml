# The edge detector on source images alone: the control for every comparison.
#   godiff-edge train edge-baseline --data DAY/train --val DAY/val --out runs/edge-baseline
seed: 0
model:
  family: edge
  backbone: resnet18.a1_in1k
  input_size: [640, 384]
train:
  steps: 3000
  batch: 16
  learning_rate: 0.002
  backbone_rate: 0.5
crops:
  size: [256, 160]
  zoom: [0.7, 1.6]
  balance: 0.8
