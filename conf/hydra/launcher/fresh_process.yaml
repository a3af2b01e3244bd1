# Each job in a process of its own, on this machine.
_target_: hydra_plugins.e2am_plugin.FreshProcessLauncher
