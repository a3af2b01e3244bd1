"""What a Python interpreter can import, beside its standard library."""

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

_SITES = ("site-packages", "dist-packages")
_MAX_START_SEC = 30
_PRINT_PATH = "import sys; print(sys.base_prefix, *sys.path, sep=chr(10))"


@dataclass
class Packages:
    sites: set[Path] = field(default_factory=set)
    # Each installed package's list of its files, which an upgrade or a reinstall changes.
    files: set[str] = field(default_factory=set)
    # Those that are imported in place, as editable installs are.
    folders: set[Path] = field(default_factory=set)


def is_installed(path: str) -> bool:
    return any(f"{site}{os.sep}" in path for site in _SITES)


@cache
def _import_path(interpreter: Path, environment: tuple[tuple[str, str], ...]) -> list[str]:
    command = [str(interpreter), "-c", _PRINT_PATH]
    printed = subprocess.check_output(
        command,
        env=dict(environment),
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=_MAX_START_SEC,
    )
    return os.fsdecode(printed).splitlines()


def find(interpreter: Path) -> Packages | None:
    """None if it does not say. It is asked, since shims and .pth files hide the answer."""
    try:
        base, *entries = _import_path(interpreter.absolute(), tuple(os.environ.items()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    found = Packages()
    for folder in map(Path, filter(None, entries)):
        if folder.name in _SITES:
            _add_installed(folder, found)
        elif not any(folder.is_relative_to(Path(base, name)) for name in ("lib", "lib64", "DLLs")):
            found.folders |= {folder} - {Path(base)}
    return found


def _add_installed(site: Path, found: Packages) -> None:
    found.sites.add(site)
    found.files.update(map(str, site.glob("*.py")))
    for info in site.glob("*.*-info"):
        if info.name.startswith("e2am-"):
            continue
        found.files.update(str(info / name) for name in ("RECORD", "METADATA", "PKG-INFO"))
        with suppress(OSError, ValueError, KeyError, TypeError):
            origin = json.loads((info / "direct_url.json").read_bytes())
            if origin["dir_info"]["editable"]:
                found.folders.add(Path(url2pathname(urlparse(origin["url"]).path)))
