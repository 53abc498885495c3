# Jetson, DRIVE and other NVIDIA GPUs through TensorRT, in symmetric INT8. The engine is built on the board.
#
#   godiff-edge export RUN --target tensorrt-int8 --data DATA --out BUNDLE

backend: tensorrt
precision: int8
batch: 1
float_layers: []  # Patterns of layer names that stay in FP32, such as "*/layer1/*".

calibration:
  frames: 8  # In the source domain, and again in each rendered weather.

gate:  # With --data.
  max_loss: 0.5  # Points of AP50 that a domain may lose, beyond what chance explains.
  frames: 200
  weather_frames: 64  # In each rendered weather.
  max_float_share: 0.5  # Of the layers, the most that may be left in FP32 to pass.
