# Any CPU, at the run's own precision.
#
#   godiff-edge export RUN --target cpu-fp32 --data DATA --out BUNDLE

backend: onnxruntime-cpu
precision: fp32
batch: 1

gate:  # With --data.
  max_loss: 0.1  # Points of AP50 that a domain may lose, beyond what chance explains.
  frames: 200
  weather_frames: 64  # In each rendered weather.
