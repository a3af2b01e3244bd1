# @package _global_
defaults: [green, _self_]
variant:
  name: green_no_whiten
  techniques: [cache, amp, identity_init, muon, alt_flip, budget_lr]
