# @package _global_
defaults: [float_baseline, _self_]
variant:
  name: qat_int8
  techniques: [cache, budget_lr, qat]
