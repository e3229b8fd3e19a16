# The dataset card's recipe as it is. `--data.prior kalman` switches the prior.
data:
  prior: noisy
model:
  name: reference
  width: 256
  layers: 4
  heads: 8
loss:
  center: 1.0
  per_range: false
optimizer:
  lr: 0.001
