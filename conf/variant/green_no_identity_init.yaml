# @package _global_
defaults: [green, _self_]
variant:
  name: green_no_identity_init
  without: [identity_init]
