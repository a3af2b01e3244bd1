name: M4_l1_sparsity_only
group: individual_methods
techniques: [l1]
