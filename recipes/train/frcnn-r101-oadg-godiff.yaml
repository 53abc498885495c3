# OA-DG with GoDiff: frcnn-r101-oadg, in which source and generated images each get an OA-Mix view.
#   godiff-edge train frcnn-r101-oadg-godiff --data DWD/daytime-sunny --out runs/frcnn-r101-oadg-godiff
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
pseudo:
  generator: diffusion  # Runs first, unless --pseudo names what `generate` already made.
  paired: true
csn:
  probability: 0.1
  most_layers: 2
  covariance_weight: 0.2
