# @package _global_
# The first revision of `green`. It never changes, so that its runs can be resumed and repeated.
variant:
  name: green_v1
  group: recipes
  techniques: [cache, amp, whiten, identity_init, muon, alt_flip, budget_lr]
  without: []
data:
  crop_padding: 2
train:
  epochs: "${by_model:{convnextv2_tiny: 7, fastnet: 10, pretrained: 5, other: 15}}"
  batch_size: "${by_model:{convnextv2_tiny: 256, fastnet: 256, other: 128}}"
  lr: "${by_model:{convnextv2_tiny: 6.0e-4, fastnet: 2.0e-2, pretrained: 3.0e-4, other: 1.0e-3}}"
  warmup_updates: null
  weight_decay: "${by_model:{fastnet: 0.1, other: 0.05}}"
  label_smoothing: 0.1
techniques:
  whiten:
    eps: "${by_model:{fastnet: 5.0e-4, other: 5.0e-3}}"
  muon:
    steps: 3
    lr_scale: "${by_model:{convnextv2_tiny: 4, fastnet: 1, pretrained: 1, other: 2}}"
