# What people read in place of e2am's own names. Any other name is shown as it is.
variants:
  M0_baseline_fp32: M0 baseline
  M1_cache_only: M1 cache
  M2_amp_only: M2 AMP
  M3_grad_accum_only: M3 accumulation
  M4_l1_sparsity_only: M4 L1
  M5_adaptive_lr_only: M5 adaptive LR
  M6_eag_only: M6 early exit
  M7_full_e2am: M7 all six
  C0_baseline: C0 baseline
  C1_cache: C1 cache
  C2_cache_amp: C2 cache + AMP
  C3_cache_amp_gradaccum: C3 cache + AMP + accumulation
  C4_cache_amp_gradaccum_adaptivelr: C4 cache + AMP + accumulation + LR
  C5_cache_amp_gradaccum_adaptivelr_l1: C5 cache + AMP + accumulation + LR + L1
  C6_full_e2am: C6 all six
techniques:
  cache: data caching
  amp: AMP
  grad_accum: gradient accumulation
  l1: L1 sparsity
  adaptive_lr: adaptive LR
  eag: early exit
