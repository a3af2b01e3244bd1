"""What a variant's name says about its techniques."""

import re

from e2am.audit.columns import normalise

# How the usual techniques are spelled in names. Any other word counts as another technique.
KNOWN = {
    "cache": r"(data_)?cach(e|ed|ing)",
    "amp": r"amp|mixed_precision",
    "grad_accum": r"(grad(ient)?_?)?accum(ulation)?",
    "adaptive_lr": r"adaptive_?lr",
    "l1": r"l1(_sparsity)?|sparsity|sparse|prun(e|ed|ing)",
    "eag": r"eag|early_?(exit|stop|stopping)",
}
_FILLER = {"baseline", "base", "vanilla", "fp32", "only", "plus", "with", "and", "custom", "none"}
_NEGATIONS = {"no", "without", "minus"}
_STACK = r"^(full|all)($|_(e2am|stack|techniques|without|no)(_|$))"
_NUMBERED = r"^(?![Ll]1[\W_])([A-Za-z])\d{1,2}[\W_]+"


def series(name: str) -> str:
    """M3 and C3 are of two series, also where no column says so."""
    return "".join(re.findall(_NUMBERED, name))


def stem(name: str) -> str:
    """What twins in two series have in common, such as `cache` in M1_cache_only and C1_cache."""
    return re.sub(r"[_ ](only|fp32)$", "", re.sub(_NUMBERED, "", name).lower())


def techniques(names: list[str]) -> tuple[list[frozenset[str]], list[str]]:
    """Each one's; and the names that are taken to stand for all that the others name."""
    words = list(map(_words, names))
    named = {word.lstrip("-") for in_name in words for word in in_name} & set(KNOWN)
    # With one other technique in the table, `full` is plainly not that one.
    is_stack = [len(named) > 1 and bool(re.search(_STACK, _plain(n))) for n in names]
    sets = [
        frozenset(w for w in (named if stack else said) if w[0] != "-" and f"-{w}" not in said)
        for said, stack in zip(words, is_stack, strict=True)
    ]
    return sets, [name for name, stack in zip(names, is_stack, strict=True) if stack]


def _plain(name: str) -> str:
    return normalise(re.sub(r"(?i)w/o| - ?", " without ", re.sub(_NUMBERED, "", name)))


def _words(name: str) -> set[str]:
    """One that the name says is absent comes with a leading minus sign."""
    rest = re.sub(r"_s(eed)?_?\d+$|full_precision", "", _plain(name))
    for technique, spelling in KNOWN.items():
        rest = re.sub(rf"(?<![^_])({spelling})(?![^_])", f" {technique} ", rest)
    words, sign = set(), ""
    for part in rest.split():
        for word in [part] if part in KNOWN else filter(None, part.split("_")):
            if word not in _FILLER | _NEGATIONS:
                words.add(sign + word)
            sign = "-" if word in _NEGATIONS else ""
    return words
