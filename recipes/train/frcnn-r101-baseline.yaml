# The paper's baseline: Faster R-CNN R101 with its SGD settings. It gives no schedule or image size, so
# those are OA-DG's. Sized for the full Diverse Weather Dataset on one GPU: 20 passes over its 19,395
# training frames.
#   godiff-edge train frcnn-r101-baseline --data DWD/daytime-sunny --out runs/frcnn-r101-baseline
seed: 0
model:
  family: faster-rcnn
  backbone: resnet101.tv_in1k
  input_size: [1824, 1024]
  proposals: 1000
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
