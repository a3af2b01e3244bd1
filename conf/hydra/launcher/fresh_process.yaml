# Each job in a process of its own, one at a time.
_target_: hydra_plugins.e2am_plugin.FreshProcessLauncher
