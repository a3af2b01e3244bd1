"""What a file's name says of its part in a run."""

import re

_SOURCE = re.compile(
    r"\.(py[xi]?|pxd|ipynb|sh|bash|zsh|fish|bat|cmd|ps1|r|jl|[cm]?js|jsx|tsx?|lua|m|mm|pl|pm|rb|php"
    r"|c|cc|[ch]pp|[ch]xx|h|hh|cuh?|cl|hip|metal|f|f90|f95|rs|go|zig|nim|mojo|swift|java|kts?|scala"
    r"|groovy|gradle|clj|cs|fs|hs|ml|exs?|erl|dart|sql|awk|sed|tcl|stan|smk|nf|mk|cmake)$"
    r"|(^|[/\\])((gnu)?makefile|justfile|snakefile|cmakelists\.txt)$",
    re.IGNORECASE,
)
_SETTINGS = re.compile(
    r"\.(ya?ml|toml|ini|cfg|conf|gin|jsonnet|properties|env)$"
    r"|(conf|setting|param|option)[^/\\]*([/\\][^/\\]*)?\.json$",
    re.IGNORECASE,
)
LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd|jar|class|wasm|exe)$", re.IGNORECASE)
MEDIA = re.compile(
    r"\.(png|jpe?g|gif|bmp|tiff?|webp|svg|eps|ppm|wav|mp[34]|flac|ogg|avi|mov|mkv|webm)$",
    re.IGNORECASE,
)
PROSE = re.compile(
    r"\.(md|rst|tex|bib|pdf|html?|docx?|pptx?)$|^(readme|license|notes|todo)(\.txt)?$",
    re.IGNORECASE,
)
# Logs, and what editors and desktops leave behind.
_LITTER = re.compile(
    r"\.(log(\.\d+)?|err|pid|tmp|bak|orig|pyc)$|(?<!^a)\.out$|~$|^events\.out\.|^logs?\.txt$",
    re.IGNORECASE,
)


def is_source(path: str) -> bool:
    return bool(_SOURCE.search(path))


def is_code(path: str) -> bool:
    """Source or settings, which people edit and runs seldom write."""
    return is_source(path) or bool(_SETTINGS.search(path))


def is_litter(name: str) -> bool:
    if name.startswith("."):
        return not (name.startswith(".env") or name.endswith(("rc", "profile")) or is_code(name))
    return bool(_LITTER.search(name))
