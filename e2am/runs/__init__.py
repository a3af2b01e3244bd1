"""From a config to a stored run. `run` builds a `job`, and a `recorder` meters its Trainer."""
