# @package _global_
# The best recipe found; docs/recipes.md explains it. It is tuned for convnextv2_tiny, fastnet and
# fastnet_wide on CIFAR-10. The settings for `pretrained` and `other` models are not tuned.
variant:
  name: green
  group: recipes
  revision: 2
  techniques: >-
    ${by_model:{
    convnextv2_tiny: [cache, amp, whiten, identity_init, grow, muon, alt_flip, budget_lr],
    fastnet_wide: [cache, amp, whiten, identity_init, muon, bias_lr, alt_flip, budget_lr],
    pretrained: [cache, amp, whiten, identity_init, muon, alt_flip, budget_lr],
    other: [cache, amp, whiten, identity_init, muon, alt_flip, budget_lr]}}
  without: []
data:
  crop_padding: "${by_model:{convnextv2_tiny: 1, pretrained: 2, other: 2}}"
  crop_border: "${by_model:{fastnet_wide: reflect, other: black}}"
train:
  epochs: "${by_model:{convnextv2_tiny: 5, fastnet: 10, fastnet_wide: 16, pretrained: 5, other: 15}}"
  batch_size: "${by_model:{convnextv2_tiny: 256, fastnet: 256, fastnet_wide: 256, other: 128}}"
  lr: "${by_model:{convnextv2_tiny: 1.2e-3, fastnet: 2.0e-2, fastnet_wide: 1.5e-2, pretrained: 3.0e-4, other: 1.0e-3}}"
  warmup_updates: null
  weight_decay: "${by_model:{fastnet: 0.1, fastnet_wide: 0.1, other: 0.05}}"
  label_smoothing: "${by_model:{fastnet_wide: 0.2, other: 0.1}}"
techniques:
  whiten:
    eps: "${by_model:{fastnet: 5.0e-4, fastnet_wide: 5.0e-4, other: 5.0e-3}}"
  grow:
    start_depths: "${by_model:{convnextv2_tiny: [3, 2, 1, 0], other: null}}"
    first_fraction: 0.92
    last_fraction: 0.92
    waves: 1
  muon:
    steps: 3
    momentum: "${by_model:{fastnet_wide: 0.6, other: 0.9}}"
    relative_step: "${by_model:{fastnet_wide: 0.06, other: null}}"
    lr_scale: "${by_model:{convnextv2_tiny: 4, fastnet: 1, fastnet_wide: 1, pretrained: 1, other: 2}}"
    refresh_every: "${by_model:{convnextv2_tiny: 4, pretrained: null, other: null}}"
  budget_lr:
    warmup_fraction: "${by_model:{fastnet_wide: 0.0, other: 0.1}}"
