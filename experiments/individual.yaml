# @package _global_
# Each technique alone, and all together, against the baseline.
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: glob([M*])
