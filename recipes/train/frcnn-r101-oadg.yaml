# OA-DG: frcnn-r101-baseline with OA-Mix and OA-Loss. Each image is seen twice, so a step takes about twice
# the time and memory.
#   godiff-edge train frcnn-r101-oadg --data DWD/daytime-sunny --out runs/frcnn-r101-oadg
seed: 0
model:
  family: faster-rcnn
  backbone: resnet101.tv_in1k
  input_size: [1824, 1024]
  proposals: 1000
  oa_loss:
    class_weight: 10
    objectness_weight: 0.1
    contrast_weight: 0.01
    temperature: 0.06
train:
  steps: 97000
  batch: 4
  optimizer: sgd
  learning_rate: 0.01
  weight_decay: 1.0e-4
  warmup: 0.01
  drops: [0.4, 0.8]
  clip_norm: 35
  frozen_stages: 1
  frozen_norms: true
crops:  # Whole frames, 800 to 1024 pixels high, with no augmentation but the flip.
  zoom: [0.78, 1.0]
  on_object: 0
  colour: 0
oamix:
  chains: 1
  more_colour: true
