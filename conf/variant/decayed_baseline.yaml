# @package _global_
# What a recipe has to beat: plain AdamW, with its learning rate fully decayed for the same cost.
defaults: [green_v1, _self_]
variant:
  name: decayed_baseline
  techniques: [cache, amp, budget_lr]
train:
  epochs: "${by_model:{convnextv2_tiny: 9, fastnet: 10, pretrained: 6, other: 18}}"
  lr: "${by_model:{convnextv2_tiny: 3.0e-4, fastnet: 2.0e-2, pretrained: 3.0e-4, other: 1.0e-3}}"
