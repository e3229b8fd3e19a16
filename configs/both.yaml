init_from: shipped
data:
  prior: both
model:
  shapes: true
loss:
  center: 4.0
  labels: 0.15
augment:
  mirror: 0.5
  reverse: 0.5
  yaw: 0.1
  swap_scale: 0.9
  flip_turns: 0.5
  drop_keyframes: 0.2
  drop_category: 0.15
  drop_kalman: 0.05
optimizer:
  lr: 0.003
  muon_lr: 0.01
  anchor: 0.04
  anchor_videos: 8
  average: 0.5
trainer:
  max_epochs: 20
