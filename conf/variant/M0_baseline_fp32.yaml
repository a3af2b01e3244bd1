name: M0_baseline_fp32
group: individual_methods
techniques: []
