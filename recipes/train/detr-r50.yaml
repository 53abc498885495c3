# DETR-R50 from COCO weights, with pairs in rendered weather, CSN and the covariance loss. Sized for the
# full Diverse Weather Dataset on one GPU. For source data alone, add --set pseudo=null --set csn=null.
#   godiff-edge train detr-r50 --data DWD/daytime-sunny --out runs/detr-r50
seed: 0
model:
  family: detr
  checkpoint: facebook/detr-resnet-50
  input_size: [1280, 736]
train:
  steps: 60000
  batch: 8
  optimizer: adamw
  learning_rate: 1.0e-4
  backbone_rate: 0.1
  weight_decay: 1.0e-4
  warmup: 0.02
  clip_norm: 0.1
  frozen_stages: 1
pseudo:
  generator: render
  paired: true
csn:
  probability: 0.1
  most_layers: 2
  covariance_weight: 0.2
