# @package _global_
# With and without the early exit, on a task that levels off long before its 50 epochs end.
defaults:
  - override /data: digits
data:
  train_limit: 512
train:
  keep_weights: false
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: M0_baseline_fp32,M6_eag_only
