name: C1_cache
group: cumulative_ablation
techniques: [cache]
