# The paper's ablation on the edge detector, with an augmentation-only control.
#   godiff-edge ablate paper --data DAY/train --val DAY/val --test ROOT --out ablations/paper
# For the paper's own detector: --set recipe=frcnn-r101-baseline --set target=cpu-fp32 --pseudo DIR
recipe: edge-baseline
steps: null  # The recipe's.
seeds: [0, 1]
target: cpu-int8
arms:
  baseline: {}
  augmentation: {crops.distortion: 0.5}
  pseudo: {pseudo.paired: true}
  csn: {csn.covariance_weight: 0}
  pseudo+csn: {pseudo.paired: true, csn.covariance_weight: 0}
  pseudo+csn+covariance: {pseudo.paired: true, csn.covariance_weight: 0.2}
