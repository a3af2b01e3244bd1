# @package _global_
# `make demo`: the real model on real, bundled data, in a few minutes and with no network.
defaults:
  - override /data: digits
device: cpu   # so that it shows joules on any machine
results_dir: results/demo
data:
  train_limit: 512
train:
  epochs: 3
  batch_size: 64
  keep_weights: false
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: C0_baseline,C2_cache_amp,C4_cache_amp_gradaccum_adaptivelr
