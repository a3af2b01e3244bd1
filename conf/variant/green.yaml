# @package _global_
# The best recipe found; docs/recipes.md has its results. It is tuned for convnextv2_tiny and
# fastnet on CIFAR-10. The settings for `pretrained` and `other` models are cautious, not tuned.
defaults: [green_v1, _self_]
variant:
  name: green
  revision: 2
