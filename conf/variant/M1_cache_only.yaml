name: M1_cache_only
group: individual_methods
techniques: [cache]
