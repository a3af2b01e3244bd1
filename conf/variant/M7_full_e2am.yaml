name: M7_full_e2am
group: individual_methods
techniques: [cache, amp, grad_accum, adaptive_lr, l1, eag]
