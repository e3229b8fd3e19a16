# The shipped weights' recipe, for `trackb simulate mixed`; `make weights` runs it.
data:
  prior: both
  batch_frames: 4096
  max_memory_gb: 40
model:
  categories: false
  labels: majority
  open_bias: false
loss:
  center: 1.0
  dims: 0.3
  angle: 1.0
  bounds: 0.03
  early: 0.2
  scale_free: true
  balance: 0.85
  jitter: 0.15
augment:
  mirror: 0.5
  reverse: 0.5
  yaw: 0.1
  drop_keyframes: 0.01
  drop_kalman: 0.55
optimizer:
  lr: 0.003
  muon_lr: 0.008
  weight_decay: 0.02
  average: 0.25
trainer:
  max_epochs: 24
  compile: true
