name: C4_cache_amp_gradaccum_adaptivelr
group: cumulative_ablation
techniques: [cache, amp, grad_accum, adaptive_lr]
