# @package _global_
# What qat_int8 and qat_mixed are set against. All three are for simplenet, nas and nas_large.
variant:
  name: float_baseline
  group: quantization
  techniques: [cache, budget_lr]
train:
  batch_size: 100
  lr: 4.0e-3
  warmup_updates: null
  weight_decay: 0.05
  label_smoothing: null
