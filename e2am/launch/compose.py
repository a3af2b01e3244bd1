"""Where Hydra finds e2am's configs and the user's, and what its errors mean."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from e2am.errors import UserError, first_line, unknown
from e2am.launch import arguments

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has conf/ and experiments/ inside the package, and a checkout has them beside it.
_HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
CONF_DIR = _HOME / "conf"


@dataclass
class Request:
    """One job: its resolved config, not yet checked, and the overrides that made it."""

    config: dict[str, Any]
    overrides: list[str]


class _Studies(FileConfigSource):
    """Shows Hydra a folder of studies as the group `experiment`."""

    @staticmethod
    def scheme() -> str:
        return "studies"

    @staticmethod
    def _inside(config_path: str) -> str | None:
        group, _, rest = config_path.partition("/")
        return rest if group == "experiment" else None

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "experiment")

    def is_config(self, config_path: str) -> bool:
        name = self._inside(config_path)
        return name is not None and super().is_config(name)

    def load_config(self, config_path: str) -> Any:
        return super().load_config(self._inside(config_path) or "")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if config_path == "":
            return [] if results_filter == ObjectType.CONFIG else ["experiment"]
        studies = sorted(path.stem for path in Path(self.path).glob("*.yaml"))
        return [] if results_filter == ObjectType.GROUP else studies


class _Folders(SearchPathPlugin):
    """Adds the studies, and conf/ and experiments/ under the working directory."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if not any(str(CONF_DIR) in entry.path for entry in search_path.get_path()):
            return  # Another Hydra program in this process.
        for home in dict.fromkeys([_HOME, Path.cwd().resolve()]):
            if home != _HOME and (home / "conf").is_dir():
                search_path.append("e2am", f"file://{home / 'conf'}")
            if (home / "experiments").is_dir():
                search_path.append("e2am", f"studies://{home / 'experiments'}")


def _is_on(name: str, if_on: Any, if_off: Any, *, _root_: DictConfig) -> Any:
    enabled = _root_.techniques[name].enabled
    listed = name in (OmegaConf.select(_root_, "variant.techniques") or [])
    return if_on if (listed if enabled is None else enabled) else if_off


def _by_model(choices: dict[str, Any], *, _root_: DictConfig) -> Any:
    """A recipe's setting for the model: under `pretrained`, its name, or `other`."""
    model = _root_.model
    names = ["pretrained"] * bool(model.pretrained) + [model.name] * ("_target_" not in model)
    return next(choices[name] for name in [*names, "other"] if name in choices)


def register() -> None:
    Plugins.instance().register(_Studies)
    Plugins.instance().register(_Folders)
    OmegaConf.register_new_resolver("if_on", _is_on, replace=True)
    OmegaConf.register_new_resolver("by_model", _by_model, replace=True)


def request_of(config: DictConfig, overrides: list[str] | None = None) -> Request:
    """`config` may still hold Hydra's own node, which then gives the overrides."""
    if overrides is None:
        overrides = list(config.hydra.overrides.task)
    keys = [str(key) for key in config if key != "hydra"]
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=True)
    # The launcher needs these before the whole config is checked.
    for key, kind in (("results_dir", str | int), ("model", dict), ("data", dict)):
        if not isinstance(values.get(key), kind) or values[key] == "":
            raise UserError(f"{key} should be set{' to a folder' * (key == 'results_dir')}.")
    values["results_dir"] = str(values["results_dir"])
    return Request(values, arguments.shareable(overrides))


@contextmanager
def _loader() -> Iterator[Any]:
    register()
    outer = GlobalHydra.instance().hydra  # A notebook or a program may have its own.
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
    with _loader() as loader, explaining(loader):
        parser = OverridesParser.create(config_loader=loader)
        base = loader.load_configuration("config", overrides, RunMode.MULTIRUN)
        params = base.hydra.sweeper.get("params") or {}
        parsed = parser.parse_overrides([f"{k}={v}" for k, v in params.items()] + overrides)
        for override in parsed:
            if override.is_discrete_sweep() and not list(override.sweep_string_iterator()):
                options = ", ".join(loader.get_group_options(override.key_or_group))
                raise UserError(f"{override.input_line} matches nothing. There are: {options}.")
        is_sweep = bool(params) or any(override.is_sweep_override() for override in parsed)
        return BasicSweeper.split_arguments(parsed, None)[0], is_sweep


def launcher(overrides: list[str]) -> str:
    """The class of the Hydra launcher that a sweep would go through."""
    with _loader() as loader, explaining(loader):
        config = loader.load_configuration("config", overrides, RunMode.MULTIRUN)
        return config.hydra.launcher._target_


def requests(jobs: list[list[str]]) -> list[Request]:
    with _loader() as loader, explaining(loader):
        return [request_of(loader.load_configuration("config", job, RunMode.RUN)) for job in jobs]


def _setting_names(values: Any, prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _setting_names(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def _explain(error: Exception, loader: Any) -> UserError:
    text = str(error)
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name.startswith(("submitit", "ray")):
            package = f"hydra-{name.partition('_')[0]}-launcher"
            return UserError(f"this launcher needs a plugin: pip install {package}")
        found = unknown(group, name, loader.get_group_options(group))
        if group == "model":
            return UserError(f"{found} For any timm model, write model.name={name}.")
        return found
    if match := re.match(r"Could not override '([^']+)'\.(.*)", text, re.DOTALL):
        key = match[1]
        if "defaults list" in match[2]:
            return UserError(f"write +{key}=NAME, with the plus sign.")
        defaults = OmegaConf.to_container(loader.load_configuration("config", [], RunMode.RUN))
        names = [name for name in _setting_names(defaults) if not name.startswith("hydra.")]
        endings = [name for name in names if name.endswith(f".{key}")]
        if endings:
            return UserError(f"unknown setting '{key}'. Did you mean {' or '.join(endings)}?")
        return unknown("setting", key, [*names, "+variant", "+experiment"])
    if match := re.match(r"Multiple values for (\w+)", text):
        return UserError(f"{match[1]} is chosen twice. Write {match[1]}=NAME, once, with no plus.")
    cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
    whole = isinstance(error, yaml.YAMLError)  # Its later lines name the file.
    return UserError(" ".join(text.split()) if whole else first_line(error) + cause)


@contextmanager
def explaining(loader: Any) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _explain(error, loader) from None
