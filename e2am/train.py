"""Train one variant, or sweep several.

usage: python -m e2am.train [-m] [KEY=VALUE ...]

  python -m e2am.train +variant=C4_cache_amp_gradaccum_adaptivelr
  python -m e2am.train data=digits train.epochs=3 techniques.cache.enabled=true
  python -m e2am.train -m '+variant=glob(C*)' seed=0,1,2
  python -m e2am.train -m +experiment=ablation
  python -m e2am.train +experiment=ablation hydra/launcher=slurm     # or ray_cluster
  torchrun --nproc-per-node 2 -m e2am.train +variant=green

The same command again skips what has finished, and resumes what was cut short.
`--cfg job` prints every setting. Hydra's other flags work too.
"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from e2am import console, torchrun
from e2am.errors import UserError
from e2am.paths import expand


def _launch(argv: list[str]) -> None:
    if "--help" in argv or "-h" in argv:
        from e2am.launch import compose

        print(__doc__)
        for group in ("variant", "experiment", "data", "model"):
            print(f"{group}: {', '.join(compose.options(group))}")
        return
    from e2am.launch import arguments, compose, worker
    from e2am.results.store import Store

    flags, overrides = arguments.split(argv)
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
    import hydra

    from e2am.launch import arguments, cluster, compose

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


def main(argv: list[str] | None = None) -> int:
    return console.guarded(lambda: _launch(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
