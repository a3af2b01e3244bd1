# @package _global_
defaults: [green, _self_]
variant:
  name: green_no_muon
  techniques: [cache, amp, whiten, identity_init, alt_flip, budget_lr]
