# @package _global_
# Its authors advise a rate 3 to 10 times below AdamW's, and a weight decay as much higher.
# These follow from AdamW's cautious values, 2e-4 and 0.05.
optimizer:
  name: lion
train:
  lr: 4.0e-5
  weight_decay: 0.25
