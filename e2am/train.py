"""Train one variant, or sweep several.

usage: python -m e2am.train [-m] [KEY=VALUE ...]

  python -m e2am.train +variant=C4_cache_amp_gradaccum_adaptivelr
  python -m e2am.train data=digits train.epochs=3 techniques.cache.enabled=true
  python -m e2am.train -m '+variant=glob(C*)' seed=0,1,2
  python -m e2am.train -m +experiment=ablation

The same command again skips what has finished, and resumes what was cut short.
`--cfg job` prints every setting. Hydra's other flags work too.
"""

import os
import sys
from typing import Any

from e2am import console
from e2am.paths import expand


def _task(config: Any) -> None:
    from hydra.core.hydra_config import HydraConfig

    from e2am.launch import compose, worker

    # Another launcher may call this in a process that has not been through main().
    compose.register()
    console.quiet_libraries()
    console.show_messages()
    request = compose.request_of(config, list(HydraConfig.get().overrides.task))
    worker.train(request.config, request.overrides)


def _launch(argv: list[str]) -> None:
    if "--help" in argv or "-h" in argv:
        from e2am.launch import compose

        print(__doc__)
        for group in ("variant", "experiment", "data", "model"):
            print(f"{group}: {', '.join(compose.options(group))}")
        return
    import hydra

    from e2am.launch import arguments, compose, worker
    from e2am.results.store import Store

    flags, overrides = arguments.split(argv)
    jobs, is_sweep = compose.expand(overrides)
    requests = compose.requests(jobs)
    if set(flags) <= {"-m", "--multirun"}:
        for root in {request.config["results_dir"] for request in requests}:
            Store(root).check_writable()
        if not flags and not is_sweep:
            return worker.train(requests[0].config, requests[0].overrides)
        flags = ["--multirun"]
    if "--multirun" in flags and not any(text.startswith("hydra.sweep.dir") for text in overrides):
        # Hydra's own files; `${results_dir}` would not expand a leading ~.
        folder = expand(requests[0].config["results_dir"]) / "sweeps"
        overrides.append(arguments.quoted("hydra.sweep.dir", f"{folder}/${{now:%Y%m%d-%H%M%S}}"))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Errors then come out to be worded here.
    sys.argv[1:] = [*overrides, *flags]
    hydra.main(str(compose.CONF_DIR), "config", version_base="1.3")(_task)()


def main(argv: list[str] | None = None) -> int:
    return console.guarded(lambda: _launch(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
