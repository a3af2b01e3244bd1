# @package _global_
# All 15 variants: the individual and the cumulative table.
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: glob([M*,C*])
