# The shipped weights' recipe, for `trackb simulate mixed`; `make weights` runs it.
data:
  prior: both
  batch_frames: 4096
  max_memory_gb: 40
model:
  categories: false
  labels: majority
loss:
  balance: 0.7
augment:
  mirror: 0.5
  reverse: 0.5
  yaw: 0.1
  drop_keyframes: 0.02
  drop_kalman: 0.6
optimizer:
  lr: 0.003
  muon_lr: 0.01
  weight_decay: 0.02
trainer:
  max_epochs: 8
