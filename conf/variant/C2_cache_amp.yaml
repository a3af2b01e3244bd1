name: C2_cache_amp
group: cumulative_ablation
techniques: [cache, amp]
