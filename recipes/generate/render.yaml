# Physically rendered weather over the source frames. No weights and no GPU; the labels stay as they are.
#
#   godiff-edge generate render --data DATA --out pseudo
generator: render
seed: 0
domains: [night-sunny, dusk-rainy, night-rainy, daytime-foggy, daytime-snowy]
images: null  # A number uses only so many source frames.
