# The paper's generator: each image is drawn from noise, with the source frame's objects in their boxes.
# It needs a GPU. For the paper's filter too, set filter.form to paper and filter.compare to embedding.
#
#   godiff-edge finetune diffusion --data DATA --out generator
#   godiff-edge generate diffusion --data DATA --set model=generator --out pseudo
generator: diffusion
seed: 0
domains: [night-sunny, dusk-rainy, night-rainy, daytime-foggy]  # Each needs words under prompts.styles.
images: null  # A number uses only so many source frames.

model: xudongw/InstanceDiffusion/instancediffusion_sd15.pth
base_model: stable-diffusion-v1-5/stable-diffusion-v1-5  # Supplies what a .pth model lacks.
resolution: 512  # A 16:9 frame is drawn at 680x384.
max_objects: 30
batch: 4

sampler:
  solver: plms
  steps: 50
  guidance: 7.5
  grounded_share: 0.75
  instance_share: 0.36
  scaleu: true

filter:
  form: per-image
  compare: class
  encoder: {kind: open_clip, model: timm/vit_large_patch14_clip_336.openai}
  cosine: null  # Calibrated from the data. The paper's code uses 0.875, on plain embeddings.

finetune:
  steps: 20000
  batch: 8
  learning_rate: 5.0e-5
  weights: grounding

prompts:
  source: daytime-sunny
  styles:
    daytime-sunny: {weather: [sunny, clear], time: [the day, the morning, the afternoon]}
    night-sunny: {weather: [clear, dry], time: [the night], descriptors: [dark, street lights], render: night-sunny}
    dusk-rainy: {weather: [rainy], time: [dusk], descriptors: [dim light, wet road], render: dusk-rainy}
    night-rainy: {weather: [rainy], time: [the night], descriptors: [dark, wet road], render: night-rainy}
    daytime-foggy: {weather: [foggy, misty], time: [the day, the morning], descriptors: [dense fog], render: daytime-foggy}
    daytime-snowy: {weather: [snowy], time: [the day, the morning], descriptors: [falling snow], render: daytime-snowy}
  scenes: [street, road, city street]
  image_template: A dashcam photo of a {weather} {scene} during {time}
  object_template: A {object} is {action} in a {weather} {scene} during {time}.
  negative: cartoon, painting, lowres, worst quality, watermark
  decoder: null  # Such as google/flan-t5-base, which then words the tags in place of image_template.
  classes:  # The first noun must be true of every member of the class.
    car:
      nouns: [car, black car, white car, silver sedan, red hatchback, grey SUV, yellow taxi]
      actions: [driving, parked, waiting, turning]
    bus: {nouns: [bus, city bus, yellow school bus, white coach], actions: [driving, stopped, turning]}
    truck:
      nouns: [truck, box truck, delivery truck, pickup truck, white lorry]
      actions: [driving, parked, waiting]
    van: {nouns: [van, white van, delivery van], actions: [driving, parked, waiting]}
    train: {nouns: [train, tram], actions: [passing, stopped], aliases: [tram]}
    bike: {nouns: [bicycle, black bicycle, red bicycle], actions: [moving, parked], aliases: [bicycle]}
    motor:
      nouns: [motorcycle, black motorcycle, motor scooter]
      actions: [moving, parked]
      aliases: [motorcycle, motorbike]
    person:
      nouns: [person, man, woman, pedestrian in a dark coat]
      actions: [walking, standing, crossing the road]
      aliases: [pedestrian]
    rider: {nouns: [rider, rider in a helmet], actions: [riding, waiting on a bike], aliases: [cyclist]}
    traffic light: {nouns: [traffic light, red traffic light, green traffic light], actions: [shining]}
    traffic sign: {nouns: [traffic sign], actions: [standing]}
  other_actions: [visible]
  tagger: timm/vit_large_patch14_clip_336.openai
  tags: 4
  # Scenery only. Weather would fight the domain's words, and a vehicle would be drawn without a label.
  vocabulary: [tall buildings, brick houses, suburban houses, shop fronts, warehouses, a city skyline, trees,
    bushes, grass, fields, hills, a river, a highway, a narrow lane, an intersection, a roundabout, a crosswalk,
    a sidewalk, lane markings, a bridge, an overpass, a tunnel, a guard rail, a concrete barrier, a fence,
    a stone wall, lamp posts, power lines, billboards, scaffolding, road works, a parking lot, a gas station]
