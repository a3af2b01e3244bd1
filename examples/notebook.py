"""Run variants from a notebook or a script, and look at the results as a DataFrame."""

import e2am

for variant in ("C0_baseline", "C3_cache_amp_gradaccum"):
    e2am.run(f"+variant={variant}", "data=digits", "model.name=convnextv2_atto", "train.epochs=1")

results = e2am.load_results()
print(results[["variant_name", "best_accuracy", "total_energy_j", "energy_source"]])
