"""Hydra takes launchers only from this namespace, and every Hydra program imports all of it."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher


class FreshProcessLauncher(Launcher):
    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._loader, self._config = hydra_context.config_loader, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from e2am.launch import compose, sweep

        configs = (self._loader.load_sweep_config(self._config, list(o)) for o in job_overrides)
        sweep.run_all([compose.request_of(config) for config in configs])
        return [JobReturn(overrides=job, status=JobStatus.COMPLETED) for job in job_overrides]
