"""Hydra's errors, put as the mistake that the user made."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from e2am.common.errors import UserError, first_line, unknown
from e2am.common.settings import flatten
from e2am.overrides import arguments


@contextmanager
def explaining(loader: Any, overrides: list[str]) -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:  # Its later lines name the file.
        raise UserError(" ".join(str(error).split())) from None
    except (HydraException, OmegaConfBaseException) as error:
        cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
        mistake = _missing_file(error, loader) or _wrong_key(error, loader, overrides)
        raise mistake or UserError(first_line(error) + cause) from None


def _missing_file(error: Exception, loader: Any) -> UserError | None:
    if not isinstance(error, MissingConfigException) or "/" not in (error.missing_cfg_file or ""):
        return None
    group, _, name = str(error.missing_cfg_file).rpartition("/")
    if group == "hydra/launcher" and name.startswith(("submitit", "ray")):
        package = f"hydra-{name.partition('_')[0]}-launcher"
        return UserError(f"this launcher needs a plugin: pip install {package}")
    if group.startswith("hydra/sweeper") and name == "optuna":
        return UserError("a search needs a plugin: pip install hydra-optuna-sweeper")
    mistake = unknown(group, name, loader.get_group_options(group))
    if group == "model":
        return UserError(f"{mistake} For any timm model, write model.name={name}.")
    if group == "optimizer":
        return UserError(f"{mistake} For any of timm's, write optimizer.name={name}.")
    return mistake


def _wrong_key(error: Exception, loader: Any, overrides: list[str]) -> UserError | None:
    defaults: Any = OmegaConf.to_container(loader.load_configuration("config", [], RunMode.RUN))
    chosen = set(defaults.pop("hydra")["runtime"]["choices"])
    names, cause = list(flatten(defaults)), error.__cause__
    lacking = cause.full_key if isinstance(cause, ConfigAttributeError | ConfigKeyError) else None
    for override in map(arguments.parse, overrides):
        key = override.key_or_group
        if loader.get_group_options(key) and not override.is_delete():
            if override.is_add() and key in chosen:
                return UserError(f"{key} is chosen twice. Write {key}=NAME, once, with no plus.")
            if not override.is_add() and key not in chosen:
                return UserError(f"write +{key}=NAME, with the plus sign.")
            chosen.add(key)
        elif lacking and f"{key}.".startswith(f"{lacking}."):
            if key.startswith(("model.args.", "optimizer.args.")):
                return UserError(f"write +{key}=, with the plus sign.")
            if endings := [name for name in names if name.endswith(f".{key}")]:
                return UserError(f"unknown setting '{key}'. Did you mean {' or '.join(endings)}?")
            return unknown("setting", key, [*names, "+variant", "+experiment"])
    return None
