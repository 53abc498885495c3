# Cityscapes-C: the 500 validation frames under 15 corruptions at 5 severities, scored by COCO AP.
#   godiff-edge bench bundles/edge --data cityscapes --suite cityscapes-c --out reports/cityscapes-c
# The corruptions are made on the fly, at full size. Add --corrupted DIR to read images made beforehand.
# Add gates with --set, such as --set gates.min_rpc=45, or in a copy of this file.
corruptions:
  enabled: true
  metric: coco_ap
