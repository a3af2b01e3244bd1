"""Where the code that a command runs may be: the files and folders to watch for it."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from e2am.common.paths import expand
from e2am.compare import file_kinds, named_files, python_packages

# These run code that is on another machine, in an image, or in an environment of their choosing.
_OPAQUE = (
    r"docker(-compose)?|podman|nerdctl|singularity|apptainer|enroot|ssh|kubectl|sbatch|qsub|gcloud"
    r"|curl|uvx|pipx|npx|nix|conda|mamba|micromamba|pixi|poetry|pipenv|hatch"
)
_PYTHON = re.compile(r"(python|pypy)[\d.]*(\.exe)?", re.IGNORECASE)
_LIBRARY_PATHS = ("PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH", "JULIA_LOAD_PATH")
_SYSTEM_PROGRAMS = re.compile(r"(/usr(/local)?|/opt/homebrew)?/s?bin|/usr/lib.*|[A-Z]:\\Windows.*")
_SHELL_SCRIPT = re.compile(r"\.(ba|z)?sh$|\.mk$|makefile$", re.IGNORECASE)
# In source of any language: a path that leads out of its folder, or is added to Python's.
_PATH_IN_SOURCE = re.compile(r"""["'](\.\.(?:/[^"'\n]*)?)["']|sys\.path.*?["']([^"'\n]+)["']""")
_FILE_IN_SOURCE = re.compile(r"""["']([\w./-]{1,200}\.\w{1,5})["']""")
_MAX_READ = 2**17


def _git_root(folder: Path) -> Path:
    """The folder itself if it has none. A repository of the whole home folder is no project."""
    roots = (path for path in (folder, *folder.parents) if os.path.exists(path / ".git"))  # noqa: PTH110
    return next((path for path in roots if path != expand("~")), folder)


def _head(path: Path) -> str:
    """The text that it begins with."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(_MAX_READ).partition(b"\0")[0].decode(errors="replace")
    return ""


class Scope:
    """Paths within the project are relative, so that it can be moved or cloned."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.text = "\n".join(lines := list(dict.fromkeys(lines)))
        self.files: set[str] = set()
        self.package_files: set[str] = set()
        self._sites: set[str] = set()
        # What its interpreters import in place, as editable installs are.
        self.import_folders: set[Path] = set()
        self.folders: set[str] = set()
        # Those of `folders` that the command names, and in which any new file may be an input.
        self.named_folders: set[str] = set()
        # Why its code cannot be known, if it cannot.
        self.opaque: str | None = None
        self._project = _git_root(Path.cwd())
        self._seen: set[object] = set()
        self._add_folder(self._project)
        for variable in _LIBRARY_PATHS:
            for entry in filter(None, os.environ.get(variable, "").split(os.pathsep)):
                self._add_library(expand(entry))
        for line in lines:
            self._add_line(line, Path())
        if not self._sites and any(path.endswith(".py") for path in self.files):
            self._add_program("python3")  # A script may choose its interpreter in a variable.
        self._prefixes = _as_prefixes(self.folders)
        self._named_prefixes = _as_prefixes(self.named_folders | self._sites)

    def holds(self, path: str) -> bool:
        return path in self.files or _is_within(path, self._prefixes)

    def names(self, path: str) -> bool:
        """Also if it is, or was, installed for one of its interpreters."""
        return path in self.files or _is_within(path, self._named_prefixes)

    def key(self, path: str | Path) -> str:
        """The path as manifests have it."""
        whole = Path(os.path.abspath(path))  # noqa: PTH100
        return os.path.relpath(whole) if whole.is_relative_to(self._project) else str(whole)

    def _is_new(self, *item: object) -> bool:
        is_new = item not in self._seen
        self._seen.add(item)
        return is_new

    def _add_line(self, line: str, folder: Path) -> None:
        for word in named_files.words(line):
            if re.fullmatch(_OPAQUE, name := word.rpartition("/")[2]):
                self.opaque = f"it uses {name}, whose code e2am cannot see"
            elif re.fullmatch(r"\w[\w.+-]*", word) and self._is_new("program", word):
                self._add_program(word)
        for current, name in named_files.possible_paths(line, folder):
            if self._is_new("folder", current) and not _is_everyones(current):
                self._add_folder(current)
            self._add_path(current / ("Makefile" if name == "make" else expand(name)))
            if "*" in name and re.fullmatch(r"\S*[\w/]\S*", name):
                for path in glob.glob(str(expand(name)), root_dir=current):  # noqa: PTH207
                    self._add_path(current / path)

    def _add_program(self, name: str) -> None:
        if program := shutil.which(name):
            self._add_path(Path(program), is_installed=True)
        if name == "uv":
            self._add_path(self._project / ".venv" / "bin" / "python")
            self._add_path(Path(".venv", "bin", "python"))

    def _add_path(self, path: Path, is_installed: bool = False) -> None:
        # Unlike Path's, these take a word that is too long to be a name.
        if os.path.isfile(path):  # noqa: PTH113
            if self._is_new("file", self.key(path)):
                self._add_file(path, is_installed)
        elif os.path.isdir(path) and not _is_everyones(path):  # noqa: PTH112
            self._add_folder(path)
            if not Path.cwd().is_relative_to(path.resolve()):
                self.named_folders.add(self.key(path))

    def _add_file(self, path: Path, is_installed: bool) -> None:
        self.files.add(self.key(path))
        if _PYTHON.fullmatch(path.name) and os.access(path, os.X_OK):
            self._add_interpreter(path)
            return
        if path.suffix and not (file_kinds.is_code(path.name) or os.access(path, os.X_OK)):
            return  # It is data.
        text, home = _head(path), path.resolve().parent
        shebang = text[2:].partition("\n")[0] if text.startswith("#!") else ""
        self._add_line(shebang, Path())
        if _SYSTEM_PROGRAMS.fullmatch(str(path.absolute().parent)):
            return
        if home.name in ("bin", "Scripts", "shims") and (
            python := shutil.which("python", path=home)
        ):
            self._add_path(Path(python))  # It is a tool of that environment's, or its `activate`.
            return
        is_program = file_kinds.is_source(path.name) or os.access(path, os.X_OK) or shebang
        if is_program or (file_kinds.is_code(path.name) and not _is_everyones(home)):
            # A package manager's checkout may hold its programs.
            self._add_folder(home if is_installed else _git_root(home))
        if _SHELL_SCRIPT.search(path.name) or re.search(r"\b(ba|z|da)?sh\b", shebang):
            commands = re.sub(r"(^|\s)#.*", "", text)
            for folder in dict.fromkeys([Path.cwd(), home]):
                self._add_line(commands, folder)
        elif file_kinds.is_source(path.name) or shebang:
            self._add_source(text, home)

    def _add_source(self, text: str, home: Path) -> None:
        if tool := re.search(rf"""[(\[]\s*f?["']({_OPAQUE})["' ]""", text):
            self.opaque = f"it uses {tool[1]}, whose code e2am cannot see"
        for match in _PATH_IN_SOURCE.finditer(text):
            for path in (home / (match[1] or match[2]), Path(match[1] or match[2])):
                if not _is_everyones(path):
                    self._add_library(path)
        if "sys.path" in text and "__file__" in text:
            for folder in home.parents[: _levels_up(text) - 1]:
                if not _is_everyones(folder):
                    self._add_library(folder)
        # Prose is otherwise ignored, but a prompt or a template that is opened by name is an input.
        for name in filter(file_kinds.PROSE.search, _FILE_IN_SOURCE.findall(text)):
            self.files.update(self.key(p) for p in (home / name, Path(name)) if p.is_file())

    def _add_interpreter(self, path: Path) -> None:
        if packages := python_packages.find(path):
            self.package_files.update(map(self.key, packages.files))
            self._sites.update(map(self.key, packages.sites))
            self.import_folders |= packages.folders
            for folder in packages.folders:
                self._add_library(folder)
        else:
            self.opaque = f"{path.name} does not say which packages it has"

    def _add_library(self, path: Path) -> None:
        """An upgrade of e2am itself must leave finished runs finished."""
        if os.path.isfile(path):  # noqa: PTH113
            self.files.add(self.key(path))
        elif not os.path.exists(path / "hydra_plugins" / "e2am_plugin"):  # noqa: PTH110
            self._add_folder(path)

    def _add_folder(self, path: Path) -> None:
        if os.path.isdir(path):  # noqa: PTH112
            self.folders.add(self.key(path))


def _levels_up(source: str) -> int:
    """How far Python source may climb from its file. Its folder is the first level."""
    indexed = [int(number) + 1 for number in re.findall(r"\.parents\[(\d)]", source)]
    climbs = [len(re.findall(r"\.parent\b|dirname\(|pardir", line)) for line in source.splitlines()]
    # The climb may be spread over two lines, the first of which only finds the file's folder.
    return max([*indexed, min(sum(climbs), max(climbs) + 1), 1])


def _is_everyones(folder: Path) -> bool:
    """Such a folder is named as a place to write, or by chance, as in `expr 4 / 2`."""
    whole = Path(os.path.abspath(folder))  # noqa: PTH100
    shared = (Path(whole.anchor), expand("~"), Path(tempfile.gettempdir()))
    return whole in shared or whole.parts[1] in ("dev", "proc", "sys")


def _as_prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    """The current folder, and so any above it in the project, holds every relative path."""
    return tuple(
        "" if set(Path(name).parts) <= {".."} else name.rstrip(os.sep) + os.sep for name in folders
    )


def _is_within(path: str, prefixes: tuple[str, ...]) -> bool:
    is_absolute = os.path.isabs(path)  # noqa: PTH117
    return any(path.startswith(prefix) if prefix else not is_absolute for prefix in prefixes)
