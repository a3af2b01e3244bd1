name: M2_amp_only
group: individual_methods
techniques: [amp]
