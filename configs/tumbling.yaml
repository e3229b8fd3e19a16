# For one object without symmetry: `trackb simulate tumbling`, or SHIRT through `trackb import`.
init_from: shipped
data:
  prior: both
  symmetric: false
model:
  scene: false
  categories: false
augment:
  mirror: 0.5
  reverse: 0.5
  yaw: 0.1
  drop_keyframes: 0.05
  drop_kalman: 0.05
optimizer:
  lr: 0.003
  muon_lr: 0.01
trainer:
  max_epochs: 16
