name: C0_baseline
group: cumulative_ablation
techniques: []
