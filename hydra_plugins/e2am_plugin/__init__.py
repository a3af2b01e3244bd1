"""Hydra takes launchers only from this namespace, and every Hydra program imports all of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher


class FreshProcessLauncher(Launcher):
    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._loader, self._config = hydra_context.config_loader, config
        self._task = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from e2am.launch import supervisor
        from e2am.overrides import compose

        returns = [JobReturn(overrides=job, status=JobStatus.COMPLETED) for job in job_overrides]
        configs = [self._loader.load_sweep_config(self._config, list(o)) for o in job_overrides]
        numbered = list(enumerate(configs, initial_job_idx))
        if "optuna" in self._config.hydra.sweeper._target_.lower():
            # The sweeper writes its result there.
            Path(self._config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
            for (number, config), result in zip(numbered, returns, strict=True):
                config.hydra.job.num = number
                HydraConfig.instance().set_config(config)
                result.return_value = self._task(config)
        else:
            requests = [compose.request_of(config, None, number) for number, config in numbered]
            supervisor.run_sweep(requests)
        return returns
