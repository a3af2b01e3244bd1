# @package _global_
defaults: [qat_int8, _self_]
variant:
  name: qat_mixed
techniques:
  qat:
    bits: mixed
