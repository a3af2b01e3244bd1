"""From a config to a stored run. `run` builds a `job`, and `metered_training` trains it."""
