name: M6_eag_only
group: individual_methods
techniques: [eag]
