name: C5_cache_amp_gradaccum_adaptivelr_l1
group: cumulative_ablation
techniques: [cache, amp, grad_accum, adaptive_lr, l1]
