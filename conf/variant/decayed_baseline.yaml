# @package _global_
# What a recipe has to beat: plain AdamW, with its learning rate fully decayed in the same epochs.
defaults: [green, _self_]
variant:
  name: decayed_baseline
  techniques: [cache, amp, budget_lr]
