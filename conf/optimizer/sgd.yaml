# @package _global_
# With Nesterov momentum. AdamW's rate would hardly move it, so it has a cautious one of its own.
optimizer:
  name: sgd
  args: {momentum: 0.9, fused: true}
train:
  lr: 5.0e-3
  weight_decay: 5.0e-4
