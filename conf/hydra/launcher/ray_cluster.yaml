# A Ray task for each run. docs/clusters.md explains it.
defaults:
  - ray

ray:
  init:
    address: null               # null joins the running cluster, or else starts one here
    object_store_memory: null   # the launcher's own default cannot join a running cluster
  remote:
    num_gpus: 1
    num_cpus: 2
