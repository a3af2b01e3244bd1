# @package _global_
# `make demo`: the real model on real, bundled data, in a few minutes and with no network.
# It adds until_decided=8, so it may come to 32 runs.
defaults:
  - override /data: digits
device: cpu   # so that it shows joules on any machine
results_dir: results/demo
data:
  train_limit: 320
train:
  epochs: 2
  batch_size: 64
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
      +variant: M0_baseline_fp32,M1_cache_only,M4_l1_sparsity_only,C0_baseline
