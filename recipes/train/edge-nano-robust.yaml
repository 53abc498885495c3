# edge-robust's weather and distortions, without its teacher, on a network pruned to half the latency.
#   godiff-edge train edge-nano-robust --data DAY/train --val DAY/val --out runs/edge-nano-robust
seed: 0
model:
  family: edge
  backbone: resnet18.a1_in1k
  block_widths: [16, 32, 64, 32]
  neck_channels: 48
  input_size: [640, 384]
train:
  steps: 10000
  batch: 4
  learning_rate: 0.008
crops:
  size: [320, 256]
  zoom: [0.85, 1.4]
  balance: 0.9
  mosaic: 0.5
  distortion: 0.3
pseudo:
  generator: render
  weathers: [night-sunny, night-sunny, night-rainy, night-rainy, dusk-rainy, daytime-foggy, daytime-snowy]
  paired: false
  share: 0.4
