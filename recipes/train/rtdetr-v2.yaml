# RT-DETRv2-R18 from COCO weights, with pairs in rendered weather, CSN and the covariance loss. Sized for
# the full Diverse Weather Dataset on one GPU. For source data alone, add --set pseudo=null --set csn=null.
#   godiff-edge train rtdetr-v2 --data DWD/daytime-sunny --out runs/rtdetr-v2
seed: 0
model:
  family: rtdetr-v2
  checkpoint: PekingU/rtdetr_v2_r18vd
  input_size: [960, 544]
train:
  steps: 30000
  batch: 16
  optimizer: adamw
  learning_rate: 1.0e-4
  backbone_rate: 0.1
  weight_decay: 1.0e-4
  warmup: 0.02
  clip_norm: 0.1
pseudo:
  generator: render
  paired: true
csn:
  probability: 0.1
  most_layers: 2
  covariance_weight: 0.2
