"""Where a command's jobs run: in this process, in a local sweep, or through a Hydra launcher."""

import logging
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import hydra

from e2am.analysis import searches
from e2am.common import torchrun
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.common.text_table import one_line
from e2am.common.units import counted
from e2am.launch import baselines, cluster, search, supervisor, tasks, until_decided
from e2am.overrides import arguments, compose
from e2am.report.searches import search_sentences
from e2am.results.record import Search
from e2am.results.store import Store, load

log = logging.getLogger(__name__)


def launch(flags: list[str], overrides: list[str]) -> None:
    # Composing is slow, and only these can change the sweeper.
    may_search = any(
        text.lstrip("+").startswith(("hydra/sweeper", "experiment")) for text in overrides
    )
    if (
        may_search
        and set(flags) <= {"-m", "--multirun"}
        and (space := compose.search_space(overrides))
    ):
        return _search(space, overrides)
    jobs, is_sweep = compose.expand(overrides)
    if not set(flags) <= {"-m", "--multirun"}:  # Such as --cfg, which runs nothing.
        return _through_hydra(flags, overrides, compose.requests(jobs))
    if torchrun.size() > 1 and len(jobs) > 1:
        raise UserError(f"torchrun takes one run, and these are {len(jobs)}.")
    names_launcher = any(text.startswith("hydra/launcher") for text in overrides)
    if torchrun.size() > 1 or not (flags or is_sweep or names_launcher):
        (request,) = compose.requests(jobs)
        if until_decided.is_asked([request]):
            until_decided.checked_limit([request])
            Store(request.config["results_dir"]).check_writable()
            supervisor.run_sweep([request])
            return
        if torchrun.size() == 1:
            store = Store(request.config["results_dir"])
            store.check_writable()
            may_have_baseline = baselines.candidates(request, store.records(quiet=True))
            if may_have_baseline and supervisor.run_sweep([request], single=True):
                return
        tasks.train(request)
        return
    log.info("Checking %s.", counted(len(jobs), "job"))
    requests = compose.requests(jobs)
    for root in {request.config["results_dir"] for request in requests}:
        Store(root).check_writable()
    if compose.needs_hydra(overrides):
        return _through_hydra(["--multirun"], overrides, requests)
    supervisor.run_sweep(requests)


def _search(space: list, overrides: list[str]) -> None:
    current, requests = search.prepare(space)
    _through_hydra(["--multirun"], search.with_defaults(overrides), requests, current)
    root = requests[0].config["results_dir"]
    for result in searches.summarise(load([root])[0]):
        if result.name == current.name:
            print(*map(one_line, search_sentences(result)), sep="\n")


def _through_hydra(
    flags: list[str], overrides: list[str], requests: list, current: Search | None = None
) -> None:
    here = Path.cwd()
    # Hydra's files; `${results_dir}` would not expand a leading ~.
    logs = here / expand(requests[0].config["results_dir"]) / "sweeps"
    launcher = compose.launcher(overrides)
    elsewhere = flags == ["--multirun"] and not launcher.endswith("FreshProcessLauncher")
    if elsewhere:
        until_decided.refuse(requests, "through another launcher")
    if "--multirun" in flags and not any(text.startswith("hydra.sweep.dir") for text in overrides):
        overrides.append(arguments.quoted("hydra.sweep.dir", f"{logs}/${{now:%Y%m%d-%H%M%S}}"))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Errors then come out to be worded here.
    sys.argv[1:] = [*overrides, *flags]

    def task(config: Any) -> float | None:
        return cluster.run_job(config, here, current)

    with cluster.handing_over(launcher, requests, str(logs)) if elsewhere else nullcontext():
        hydra.main(str(compose.CONF_DIR), "config", version_base="1.3")(task)()
