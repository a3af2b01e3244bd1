# @package _global_
# The green recipe, its first revision, four ablations of it, and a baseline with the same budget.
# Add model=fastnet, or model=convnextv2_tiny,fastnet for both.
hydra:
  sweeper:
    params:
      seed: 0,1,2
      +variant: glob([decayed_baseline,green*])
