# @package _global_
# The published table's recipe, as far as it is known (results/reference/README.md), with three
# seeds where it had one. The batch doubles with AMP, so the report marks those rows as confounded.
engine: stock
train:
  epochs: 50
  tf32: false   # its card was probably a T4, which has none
  batch_size: ${if_on:amp,128,64}
energy:
  scope: gpu
  carbon_intensity_g_per_kwh: 475
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: glob([M*,C*])
