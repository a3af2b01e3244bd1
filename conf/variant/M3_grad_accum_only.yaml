name: M3_grad_accum_only
group: individual_methods
techniques: [grad_accum]
