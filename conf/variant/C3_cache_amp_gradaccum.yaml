name: C3_cache_amp_gradaccum
group: cumulative_ablation
techniques: [cache, amp, grad_accum]
