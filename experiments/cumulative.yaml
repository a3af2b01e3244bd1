# @package _global_
# The techniques added one at a time.
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: glob([C*])
