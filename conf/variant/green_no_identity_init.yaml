# @package _global_
defaults: [green, _self_]
variant:
  name: green_no_identity_init
  techniques: [cache, amp, whiten, muon, alt_flip, budget_lr]
