# The paper's method on the edge detector: pseudo-target pairs, CSN and the covariance loss.
#   godiff-edge train edge-godiff --data DAY/train --val DAY/val --out runs/edge
seed: 0
model:
  family: edge
train:
  steps: 3000
pseudo: {}
csn: {}
