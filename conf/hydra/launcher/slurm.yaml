# A Slurm job for each run, through submitit. docs/clusters.md explains it.
defaults:
  - submitit_slurm

name: e2am
gpus_per_node: 1
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
signal_delay_s: 120       # before the time limit, the job saves and requeues itself
max_num_timeout: 20
