name: M5_adaptive_lr_only
group: individual_methods
techniques: [adaptive_lr]
