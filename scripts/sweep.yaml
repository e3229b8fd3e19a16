# From the checkout, with the corpus named below:  wandb sweep --project boxes scripts/sweep.yaml
# Then run the `wandb agent` command that it prints. Each trial gets a folder of its own under run_dir.
program: train.py
command: ["${env}", "${interpreter}", "${program}", --config, configs/both.yaml, "${args}"]
method: bayes
run_cap: 20
metric:
  name: E_pose/model
  goal: minimize
parameters:
  data.path:
    value: corpora/indoor
  run_dir:
    value: checkpoints/sweep
  optimizer.lr:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.01
  optimizer.muon_lr:
    values: [0.0, 0.003, 0.01]
  optimizer.anchor:
    values: [0.0, 0.01, 0.03, 0.1]
