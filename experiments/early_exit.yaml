# @package _global_
# With and without the early exit, on a task that levels off long before its 50 epochs end.
defaults:
  - override /data: digits
data:
  train_limit: 512
train:
  keep_weights: false
  # The default rate and its warm-up are for a run of thousands of updates.
  lr: 2.0e-4
  warmup_updates: null
  weight_decay: 0.05
  label_smoothing: null
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: M0_baseline_fp32,M6_eag_only
