"""Where Hydra finds e2am's configs and the user's."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from e2am.common import environment
from e2am.common.errors import UserError, unknown
from e2am.common.paths import HOME, config_file
from e2am.overrides import arguments, hydra_adapter
from e2am.overrides.mistakes import explaining
from e2am.results import defaults
from e2am.results.record import Search

CONF_DIR = HOME / "conf"
MAX_JOBS = 10_000


@dataclass
class Request:
    """One job: its resolved config, not yet checked, and the overrides that made it."""

    config: dict[str, Any]
    overrides: list[str]
    position: int = field(default=0, compare=False)
    search: Search | None = None
    config_files: list[str] = field(default_factory=list)

    def origin(self) -> dict[str, Any]:
        """What a record keeps of how it was asked for."""
        searches = [self.search] if self.search else []
        kept = {name: getattr(self, name) for name in ("overrides", "position", "config_files")}
        return kept | {"searches": searches}


class _Folders(SearchPathPlugin):
    """Adds the studies, and conf/ and experiments/ under the working directory."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if not any(str(CONF_DIR) in entry.path for entry in search_path.get_path()):
            return  # Another Hydra program in this process.
        for home in dict.fromkeys([HOME, Path.cwd().resolve()]):  # The last comes first.
            search_path.prepend("e2am", f"e2am://{home}")


def _is_on(name: str, if_on: Any, if_off: Any, *, _root_: DictConfig) -> Any:
    enabled = _root_.techniques[name].enabled
    listed = name in (OmegaConf.select(_root_, "variant.techniques") or [])
    listed &= name not in (OmegaConf.select(_root_, "variant.without") or [])
    return if_on if (listed if enabled is None else enabled) else if_off


def _by_model(choices: dict[str, Any], *, _root_: DictConfig) -> Any:
    return defaults.by_model(choices, _root_.model)


def register() -> None:
    Plugins.instance().register(hydra_adapter.Home)
    Plugins.instance().register(_Folders)
    OmegaConf.register_new_resolver("if_on", _is_on, replace=True)
    OmegaConf.register_new_resolver("by_model", _by_model, replace=True)


def request_of(
    config: DictConfig, overrides: list[str] | None = None, position: int = 0
) -> Request:
    """`config` may still hold Hydra's node, which then gives the overrides."""
    if overrides is None:
        overrides = list(config.hydra.overrides.task)
    keys = [str(key) for key in config if key != "hydra"]
    task = OmegaConf.masked_copy(config, keys)
    values: Any = OmegaConf.to_container(task, resolve=True)
    if masks := environment.masks(OmegaConf.to_container(task), values):
        values["environment_masks"] = masks
    # The launcher needs these before the whole config is checked.
    for key, kind in (("results_dir", str | int), ("model", dict), ("data", dict)):
        if not isinstance(values.get(key), kind) or values[key] == "":
            raise UserError(f"{key} should be set{' to a folder' if key == 'results_dir' else ''}.")
    values["results_dir"] = str(values["results_dir"])
    return Request(values, arguments.shareable(overrides), position, None, _users_files(config))


def _users_files(config: DictConfig) -> list[str]:
    """Those under the working directory that were chosen. One may replace a file of e2am's."""
    choices = OmegaConf.select(config, "hydra.runtime.choices", default={})
    paths = [config_file(group, str(name)) for group, name in choices.items()]
    if Path.cwd().resolve() == HOME:
        return []
    return [path for path in paths if Path(path).is_file() and not path.startswith("conf/hydra/")]


@contextmanager
def _loader() -> Iterator[Any]:
    register()
    outer = GlobalHydra.instance().hydra  # A notebook or a program may have set one up.
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
            yield GlobalHydra.instance().config_loader()
    finally:
        GlobalHydra.instance().hydra = outer


def options(group: str) -> list[str]:
    with _loader() as loader:
        return loader.get_group_options(group)


def expand(overrides: list[str]) -> tuple[list[list[str]], bool]:
    """The overrides of each job, as Hydra's sweeper will make them, and whether it is a sweep."""
    with _loader() as loader, explaining(loader, overrides):
        parser = OverridesParser.create(config_loader=loader)
        base = loader.load_configuration("config", overrides, RunMode.MULTIRUN)
        params = base.hydra.sweeper.get("params") or {}
        parsed = parser.parse_overrides([f"{k}={v}" for k, v in params.items()] + overrides)
        _check_size(parsed, loader)
        is_sweep = bool(params) or any(override.is_sweep_override() for override in parsed)
        return hydra_adapter.split_into_jobs(parsed), is_sweep


def search_space(overrides: list[str]) -> list[Override] | None:
    """The overrides with the sweeper's, if the sweeper is Optuna's."""
    with _loader() as loader, explaining(loader, overrides):
        sweeper = loader.load_configuration("config", overrides, RunMode.MULTIRUN).hydra.sweeper
        if "optuna" not in sweeper._target_.lower():
            return None
        if getattr(sweeper.direction, "name", sweeper.direction) != "minimize":
            raise UserError("each search.objective is a cost, so the direction stays minimize.")
        if sweeper.n_trials < 1 or sweeper.n_jobs < 1:
            raise UserError("hydra.sweeper.n_trials and n_jobs must be 1 or more.")
        params = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        return OverridesParser.create(config_loader=loader).parse_overrides(params + overrides)


def _check_size(overrides: list[Override], loader: Any) -> None:
    """Without listing the values, of which a range may have billions."""
    choices = {}
    for override in overrides:
        values: Any = [None]
        if override.is_interval_sweep():
            raise UserError(
                f"{override.input_line} is for a search: `e2am train hydra/sweeper=optuna`"
            )
        if override.is_range_sweep():
            values = override.value().range()  # type: ignore[union-attr]
        elif override.is_discrete_sweep():
            values = override.sweep_string_iterator()
        choices[override.get_key_element()] = count = len(list(islice(values, MAX_JOBS + 1)))
        if count == 0:
            options = ", ".join(loader.get_group_options(override.key_or_group))
            raise UserError(f"{override.input_line} matches nothing. There are: {options}.")
    if math.prod(choices.values()) > MAX_JOBS:
        raise UserError(f"this sweep has more than {MAX_JOBS:,} jobs, which is the limit.")


def launcher(overrides: list[str]) -> str:
    """The class of the Hydra launcher that a sweep would go through."""
    with _loader() as loader, explaining(loader, overrides):
        config = loader.load_configuration("config", overrides, RunMode.MULTIRUN)
        return config.hydra.launcher._target_


def needs_hydra(overrides: list[str]) -> bool:
    """Whether a sweep asks for any of Hydra's machinery, which composes each job twice more."""
    with _loader() as loader, explaining(loader, overrides):
        settings = loader.load_configuration("config", overrides, RunMode.MULTIRUN).hydra
        usual = loader.load_configuration("config", [], RunMode.MULTIRUN).hydra
        parts = [(settings[p]._target_, usual[p]._target_) for p in ("launcher", "sweeper")]
        changed = any(ours != default for ours, default in parts) or bool(settings.callbacks)
        return changed or any(text.lstrip("+").startswith("hydra.") for text in overrides)


def requests(jobs: list[list[str]]) -> list[Request]:
    """Composing is slow, so jobs that differ in their seed alone share it."""
    composed: dict[tuple[str, ...], DictConfig] = {}
    made: list[Request] = []
    with _loader() as loader:
        for job in jobs:
            seeds = [text for text in job if re.fullmatch("seed=(0|[1-9][0-9]*)", text)]
            shape = tuple("seed=0" if text in seeds else text for text in job)
            with explaining(loader, job):
                if shape not in composed:
                    composed[shape] = loader.load_configuration("config", list(shape), RunMode.RUN)
                if seeds:
                    composed[shape].seed = int(seeds[-1].removeprefix("seed="))
                made.append(request_of(composed[shape], job, len(made)))
    return made


def data_defaults(name: str) -> dict[str, Any]:
    if name not in options("data"):
        raise unknown("data set", name, options("data"))
    return requests([[f"data={name}"]])[0].config["data"]
