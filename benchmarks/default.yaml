# Every domain that the data has, and no gates. Copy it to make a suite of your own:
#   godiff-edge bench bundles/edge --data weather --suite release.yaml --out reports/edge
source: null     # The domain that mPC leaves out. By default the one that the model was trained on.
domains: {}      # Score only these, each with the frames it must have or null: {night-rainy: 2494}
class_map: {}    # {pedestrian: person, traffic light: null}

corruptions:
  enabled: false
  metric: coco_ap        # Or map50. For the tables and the gates; report.json has both.
  names: null            # By default all 15.
  severities: [1, 2, 3, 4, 5]
  seed: 0
  folder: null           # Images corrupted beforehand, in corruption/severity/ folders.

gates:
  min_map50: {}          # {night-rainy: 15}, or one figure for every domain.
  min_ap50: {}           # {night-sunny: {person: 30}}
  min_mpc: null
  min_corruption_mpc: null
  min_rpc: null
  max_p99_ms: null       # In every domain.
  baseline: null         # An earlier report, against which these two hold:
  max_drop: 0.5          # points of any domain's mAP50, or of mPC;
  max_slowdown: null     # median latency, as a ratio, such as 1.1.
