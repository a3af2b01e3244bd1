"""The ways by which a baseline would run the working tree's code, and so seem to cost the same."""

import csv
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from string import Template
from urllib.parse import urlparse
from urllib.request import url2pathname

from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.compare import file_kinds, named_files
from e2am.compare.code_scope import Scope
from e2am.compare.command_run import Invocation
from e2am.compare.git_local_files import is_program
from e2am.compare.python_packages import is_installed

_MAX_READ_BYTES = 2**20
_ISOLATED_PYTHON = r"\bpython[\d.]*(?: +-[a-zA-Z]+)* +-[a-zA-Z]*[IE]"


def _refusal(cause: str, cure: str) -> UserError:
    return UserError(f"both sides would run the working tree's code: {cause}. {cure}")


class Leaks:
    def __init__(
        self, root: Path, tracked: Iterable[Path], shared: list[Path], environments: list[Path]
    ) -> None:
        """Both sides are meant to use what is shared, and the virtual environments."""
        self._root, self._shared = root, [root / name for name in shared]
        self._environments = [root / name for name in environments]
        self._exempt = self._shared + self._environments
        self._tracked = {root / part for name in tracked for part in (name, *name.parents)}

    def _is_working_code(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._root) or any(map(real.is_relative_to, self._exempt)):
            return False
        return real in self._tracked or (os.path.isfile(real) and is_program(real))  # noqa: PTH113

    def _is_shared_program(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        is_third_party = "node_modules" in real.parts or any(
            map(real.is_relative_to, self._environments)
        )
        is_shared = any(map(real.is_relative_to, self._shared)) and not is_third_party
        return is_shared and os.path.isfile(real) and is_program(real)  # noqa: PTH113

    def check_shared(self, name: Path) -> None:
        """The packages of an npm workspace are links in node_modules."""
        folder = self._root / name
        for path in (*folder.glob("*"), *folder.glob("@*/*")):
            if path.is_symlink() and self._is_working_code(path):
                raise _refusal(f"{path} is a link to it", f"Leave out --share {name}.")

    def check_line(self, baseline: Invocation) -> None:
        line, environment = baseline.line, baseline.environment()
        if re.search(r"\bpip[\d.]* +install\b", line):
            raise _refusal(
                "pip would install it into the environment that they share",
                "Run pip install -e . before e2am, and not in the command.",
            )
        if "PYTHONPATH" in baseline.variables and re.search(_ISOLATED_PYTHON, line):
            raise _refusal(
                "with -I or -E, Python ignores the PYTHONPATH that leads to the checkout",
                "Leave that option out.",
            )
        line = Template(line).safe_substitute(environment)
        named = list(named_files.possible_paths(line, baseline.folder or Path()))
        paths = [path for folder, name in named for path in (folder, folder / expand(name))]
        words = (word for word in named_files.words(line) if "/" not in word)
        programs = (shutil.which(word, path=environment.get("PATH")) for word in words)
        for path in (*paths, *map(Path, filter(None, programs))):
            if self._is_working_code(path):
                raise _refusal(f"{path} leads there", "Write the path from the current folder.")
            if self._is_shared_program(path):
                raise _refusal(
                    f"{path.name} is a program, and --share is for data",
                    "Let the command build it, or keep another project's outside the repository.",
                )

    def check_scripts(self, scope: Scope, checkout: Path, spellings: Iterable[str]) -> None:
        """Those that the command names, as the baseline has them."""
        roots = "|".join(map(re.escape, spellings))
        pattern = re.compile(rf"(?<![\w./-])(?:{roots})(?:/[\w./-]*|(?![\w.-]))")
        for path in (Path(name).resolve() for name in sorted(scope.files)):
            if self._is_working_code(path):
                path = checkout / path.relative_to(self._root)
            is_script = path.is_file() and (is_program(path) or file_kinds.is_code(path.name))
            if not is_script or path.stat().st_size > _MAX_READ_BYTES:
                continue
            text = path.read_text("utf-8", "replace")
            for found in pattern.findall("" if "\0" in text else re.sub(r"(?m)^\s*#.*", "", text)):
                if self._is_working_code(Path(found)):
                    raise _refusal(
                        f"{path.name} has the path {found}",
                        "Make it relative, in the baseline's commit too.",
                    )

    def check_imports(self, bytecode: Path) -> None:
        """`bytecode` is the baseline's PYTHONPYCACHEPREFIX, which mirrors all that it imported."""
        anchor = Path(self._root.anchor)
        imported = {
            anchor / path.relative_to(bytecode).with_name(path.name.partition(".")[0] + ".py")
            for path in bytecode.rglob("*.pyc")
        }
        for path in sorted(imported):
            if not is_installed(str(path)) and self._is_working_code(path):
                raise _refusal(
                    f"the baseline imported {path}",
                    "Put its package's folder on PYTHONPATH, which e2am moves to the checkout.",
                )
        sites = {p for path in imported for p in path.parents if is_installed(f"{p.name}{os.sep}")}
        for name, files in self._installed_copies(sites):
            if not imported.isdisjoint(files):
                raise _refusal(
                    f"the baseline imported {name}, which was installed from it",
                    "Install it with pip install -e.",
                )

    def _installed_copies(self, sites: set[Path]) -> Iterator[tuple[str, set[Path]]]:
        """The packages that `pip install .` made of this repository, each with its files."""
        for info in (info for site in sites for info in site.glob("*.dist-info")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                origin = json.loads((info / "direct_url.json").read_bytes())
                source = Path(url2pathname(urlparse(origin["url"]).path))
                if not origin.get("dir_info", {}).get("editable") and self._is_working_code(source):
                    rows = csv.reader((info / "RECORD").read_text("utf-8").splitlines())
                    yield info.stem, {info.parent / row[0] for row in rows if row}
