# @package _global_
# SimpleNet in float, at 8 bits, and with the published mixed precision.
defaults:
  - override /model: simplenet
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: float_baseline,qat_int8,qat_mixed
