name: C6_full_e2am
group: cumulative_ablation
techniques: [cache, amp, grad_accum, adaptive_lr, l1, eag]
