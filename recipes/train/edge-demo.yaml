# A very small GoDiff detector for the demo's drawn scenes. It needs no download.
#   godiff-edge demo
seed: 0
model:
  family: edge
  backbone: resnet18
  pretrained: false
  block_widths: [16, 32, 32, 32]
  neck_channels: 32
  input_size: [320, 192]
train:
  steps: 300
  batch: 8
  learning_rate: 0.005
  validations: 1
crops:
  size: [128, 96]
pseudo:
  generator: render
  paired: true
csn:
  probability: 0.1
  covariance_weight: 0.2
