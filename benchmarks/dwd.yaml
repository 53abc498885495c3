# The Diverse Weather Dataset as downloaded: five domains, with mPC over the four that are not the source.
#   godiff-edge bench bundles/edge --data DWD --suite dwd --out reports/dwd
# A copy with other frame counts is refused, since its scores would not compare with published ones.
# Add gates with --set, such as --set gates.min_mpc=25, or in a copy of this file.
source: daytime-sunny
domains:
  daytime-sunny: 8313
  night-sunny: 26158
  dusk-rainy: 3501
  night-rainy: 2494
  daytime-foggy: 3775
