# An NVIDIA GPU through onnxruntime, in FP16. Decoding, norms and sampling grids stay in FP32.
#
#   godiff-edge export RUN --target cuda-fp16 --data DATA --out BUNDLE

backend: onnxruntime-cuda
precision: fp16
batch: 1
float_layers: []  # Patterns of layer names that stay in FP32, such as "*/layer1/*".

calibration:
  frames: 2  # In the source domain, and again in each rendered weather.

gate:  # With --data.
  max_loss: 0.3  # Points of AP50 that a domain may lose, beyond what chance explains.
  frames: 200
  weather_frames: 64  # In each rendered weather.
  max_float_share: 0.5  # Of the layers, the most that may be left in FP32 to pass.
