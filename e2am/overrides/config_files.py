"""Finding and reading YAML files as people save them, in e2am's folders and the user's."""

import io
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from e2am.common import text_files
from e2am.common.errors import UserError
from e2am.common.paths import HOME

log = logging.getLogger(__name__)

_SUFFIXES = (".yaml", ".yml")
# Only here does a user's file replace e2am's. Their conf/ may be that of another Hydra program.
_REPLACEABLE = ("variant", "experiment")
_SHORT_VARIANT_KEYS = {"name", "group", "techniques", "defaults"}


def place(home: Path, config_path: str) -> Path:
    group, _, rest = config_path.partition("/")
    return home / "experiments" / rest if group == "experiment" else home / "conf" / config_path


def _file(home: Path, config_path: str) -> Path | None:
    stem = place(home, re.sub(r"\.ya?ml$", "", config_path))
    paths = (Path(f"{stem}{suffix}") for suffix in _SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def find(home: Path, config_path: str) -> Path | None:
    if config_path.removesuffix(".yaml") == "config":  # Hydra reads this one itself.
        return None
    path = _file(home, config_path)
    if path and home != HOME and (ours := _file(HOME, config_path)):
        replaces = config_path.partition("/")[0] in _REPLACEABLE
        if path.read_bytes() != ours.read_bytes():
            _warn_of_same_name(path, replaces)
        return path if replaces else None
    return path


@cache
def _warn_of_same_name(path: Path, replaces: bool) -> None:
    outcome = "and is used in its place" if replaces else "which is used instead; rename yours"
    log.warning("%s has the name of one of e2am's files, %s.", path, outcome)


def listed(home: Path, config_path: str) -> tuple[set[str], set[str]]:
    """The groups, and the configs."""
    folder = place(home, config_path)
    entries = [p for p in folder.iterdir() if p.name[0] not in "._"] if folder.is_dir() else []
    groups = {path.name for path in entries if path.is_dir() and folder.name != "experiments"}
    if config_path == "":
        return groups | {"experiment"}, set()
    return groups, {path.stem for path in entries if path.suffix in _SUFFIXES}


def read(path: Path, config_path: str) -> tuple[Any, str | None]:
    """The settings, and the package that Hydra puts them in."""
    try:
        text = text_files.decode(path.read_bytes())
        stream = io.StringIO(text)
        stream.name = str(path)
        config = OmegaConf.load(stream)
    except yaml.YAMLError as error:
        hint = " YAML is indented with spaces, not tabs." if "\\t" in str(error) else ""
        raise UserError(" ".join(str(error).split()) + f".{hint}") from None
    except (OSError, OmegaConfBaseException) as error:
        raise UserError(f"cannot read {path} ({' '.join(str(error).split())}).") from None
    if not isinstance(config, DictConfig) or not (config or "@package" in text):
        raise UserError(f"{path} should hold settings, as `key: value` lines.")
    stated = re.search(r"^\s*#\s*@package\s+(\S+)", text, re.MULTILINE)
    package, group = stated and stated[1], config_path.partition("/")[0]
    if not package and group in _REPLACEABLE:
        values: Any = OmegaConf.to_container(config)
        is_global = group == "experiment" or not set(values) <= _SHORT_VARIANT_KEYS
        package = "_global_" if is_global or isinstance(values.get("techniques"), dict) else None
    if group == "variant" and package in (None, "_global_"):
        if package:
            _gather_under_variant(config)
        name_key = "variant.name" if package else "name"
        if OmegaConf.select(config, name_key) is None:
            OmegaConf.update(config, name_key, path.stem)
        if config_path.count("/") == 1:
            package = package or "variant"  # Also when a file with other settings builds on it.
    return config, package


def _gather_under_variant(config: DictConfig) -> None:
    """A short variant, with `techniques: [cache]`, to which other settings were added."""
    values: Any = OmegaConf.to_container(config)
    for key in ("name", "group", "techniques"):
        if key in values and not isinstance(values[key], dict):
            del config[key]
            OmegaConf.update(config, f"variant.{key}", values[key])
