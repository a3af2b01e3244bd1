# @package _global_
defaults: [green, _self_]
variant:
  name: green_no_alt_flip
  techniques: [cache, amp, whiten, identity_init, muon, budget_lr]
