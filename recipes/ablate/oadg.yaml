# GoDiff as a plug-in, as in the paper's Table 1: OA-DG and GoDiff, each alone and together.
#   godiff-edge ablate oadg --data DAY/train --val DAY/val --test ROOT --out ablations/oadg
recipe: frcnn-r18
steps: null  # The recipe's.
seeds: [0]
target: cpu-fp32
arms:
  baseline: {}
  oadg: {oamix: {}, model.oa_loss: {}}
  godiff: {pseudo.paired: true, csn.covariance_weight: 0.2}
  oadg+godiff: {oamix: {}, model.oa_loss: {}, pseudo.paired: true, csn.covariance_weight: 0.2}
