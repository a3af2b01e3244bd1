# @package _global_
# The best recipe found; docs/recipes.md has its results. It is tuned for convnextv2_tiny and
# fastnet on CIFAR-10. The settings for `pretrained` and `other` models are cautious, not tuned.
variant:
  name: green
  group: recipes
  techniques: [cache, amp, whiten, identity_init, muon, alt_flip, budget_lr]
data:
  crop_padding: 2
train:
  epochs: "${by_model:{convnextv2_tiny: 6, fastnet: 8, pretrained: 5, other: 15}}"
  batch_size: "${by_model:{convnextv2_tiny: 256, fastnet: 256, pretrained: 128, other: 128}}"
  lr: "${by_model:{convnextv2_tiny: 2.0e-3, fastnet: 1.0e-2, pretrained: 3.0e-4, other: 2.0e-3}}"
  weight_decay: "${by_model:{fastnet: 0.1, other: 0.05}}"
  label_smoothing: 0.1
