"""Where a command's jobs run: in this process, or through a Hydra launcher."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import hydra

from e2am.common import torchrun
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.launch import arguments, cluster, compose, worker
from e2am.results.store import Store


def launch(flags: list[str], overrides: list[str]) -> None:
    jobs, is_sweep = compose.expand(overrides)
    requests = compose.requests(jobs)
    if set(flags) <= {"-m", "--multirun"}:
        if torchrun.size() > 1:
            if len(requests) > 1:
                raise UserError(f"torchrun takes one run, and these are {len(requests)}.")
            return worker.train(requests[0].config, requests[0].overrides)
        for root in {request.config["results_dir"] for request in requests}:
            Store(root).check_writable()
        if not (flags or is_sweep or any(text.startswith("hydra/launcher") for text in overrides)):
            return worker.train(requests[0].config, requests[0].overrides)
        flags = ["--multirun"]
    _through_hydra(flags, overrides, requests)


def _through_hydra(flags: list[str], overrides: list[str], requests: list) -> None:
    here = Path.cwd()
    # Hydra's own files; `${results_dir}` would not expand a leading ~.
    logs = here / expand(requests[0].config["results_dir"]) / "sweeps"
    launcher = compose.launcher(overrides)
    elsewhere = flags == ["--multirun"] and not launcher.endswith("FreshProcessLauncher")
    if "--multirun" in flags and not any(text.startswith("hydra.sweep.dir") for text in overrides):
        overrides.append(arguments.quoted("hydra.sweep.dir", f"{logs}/${{now:%Y%m%d-%H%M%S}}"))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Errors then come out to be worded here.
    sys.argv[1:] = [*overrides, *flags]

    def task(config: Any) -> None:
        cluster.run_job(config, here)

    with cluster.handing_over(launcher, requests, str(logs)) if elsewhere else nullcontext():
        hydra.main(str(compose.CONF_DIR), "config", version_base="1.3")(task)()
