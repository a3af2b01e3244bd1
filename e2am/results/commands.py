"""The commands that repeat runs, and those of `e2am compare` that failed."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable

from e2am.common.overrides import key_of
from e2am.results import defaults
from e2am.results.identity import revision_of
from e2am.results.record import Kind, Record

# These names now mean a later revision. With each, what makes `green_v1` the very same run.
_FIRST_GREENS = {"green": ["variant.name=green"]} | {
    f"green_no_{name}": [f"variant.name=green_no_{name}", f"variant.without=[{name}]"]
    for name in ("alt_flip", "identity_init", "muon", "whiten")
}


def _is_of_the_first_green(record: Record) -> bool:
    """A user's own variant of that name is in no group of recipes."""
    group = (record.config.get("variant") or {}).get("group")
    return group == "recipes" and revision_of(record) is None


def failed_commands(records: Iterable[Record]) -> list[Record]:
    """The last failure of each command and seed, unless it has since finished."""
    tried = sorted((r for r in records if r.command and not r.control), key=lambda r: r.started_at)
    last = {r.config_key: r for r in tried if r.finished or r.status == "failed"}
    return [record for record in last.values() if record.status == "failed"]


def repeating(records: Iterable[Record]) -> list[str]:
    """One sweep for each set of overrides that was run with the same seeds, and each comparison."""
    records = [record for record in records if not record.control]
    arguments = (record.command.arguments for record in records if record.command)
    compared = (f"e2am compare {shlex.join(words)}" for words in arguments if words)
    seeds: dict[tuple, set] = defaultdict(set)
    singles = dict.fromkeys(compared)
    for record in (record for record in records if record.kind is Kind.TRAINER):
        words, variant = _overrides(record)
        if "ranks" in record.hardware:  # torchrun takes no sweep.
            ranks, nodes = record.hardware["ranks"], record.hardware["nodes"]
            start = "torchrun"
            if nodes > 1:
                start += f" --nnodes {nodes} --rdzv-backend c10d --rdzv-endpoint HOST:29400"
            start += f" --nproc-per-node {ranks // nodes} -m e2am.train"
            singles[_command(start, words, [variant], str(record.seed))] = None
        else:
            seeds[words, variant].add(record.seed)
    sweeps = defaultdict(list)
    for (words, variant), its_seeds in seeds.items():
        sweeps[words, ",".join(map(str, sorted(its_seeds))), bool(variant)].append(variant)
    lines = [_command("e2am train", key[0], variants, key[1]) for key, variants in sweeps.items()]
    return lines + list(singles)


def _overrides(record: Record) -> tuple[tuple[str, ...], str]:
    """Those that repeat its configuration, and apart from them its variant."""
    typed = {key_of(text): text for text in record.overrides}
    variant = typed.pop("variant", "").partition("=")[2]
    typed.pop("seed", None)
    typed.pop("until_decided", None)
    words = tuple(text for key, text in typed.items() if not key.startswith("hydra"))
    if variant in _FIRST_GREENS and _is_of_the_first_green(record):
        variant, words = "green_v1", (*words, *_FIRST_GREENS[variant])
    if record.config.get("data", {}).get("name") == "folder":
        words += ("data.root=YOUR_COPY",)
    words += tuple(defaults.as_overrides(defaults.changed_since(record)))
    return words, variant


def as_one_sweep(configurations: list[list[Record]]) -> list[str]:
    """The overrides of a sweep over exactly these, with a few of their seeds. Empty if none is."""
    rows = []
    for first, *_ in configurations:
        if "ranks" in first.hardware or not first.overrides:
            return []
        words, variant = _overrides(first)
        rows.append(dict(w.split("=", 1) for w in words if "=" in w) | {"+variant": variant})
        rows[-1] |= {word: "" for word in words if "=" not in word}
    values = {key: list(dict.fromkeys(row.get(key, "") for row in rows)) for key in rows[0]}
    is_grid = math.prod(map(len, values.values())) == len({str(sorted(r.items())) for r in rows})
    seeds = set.intersection(*({r.seed or 0 for r in records} for records in configurations))
    is_uneven = any(row.keys() != values.keys() for row in rows)
    if not (is_grid and seeds) or is_uneven or any("" in v and v[1:] for v in values.values()):
        return []
    if values["+variant"] == [""]:
        del values["+variant"]
    words = tuple(f"{key}={','.join(v)}" if v[0] else key for key, v in values.items())
    return [*words, f"seed={','.join(map(str, sorted(seeds)[:3]))}"]


def _command(start: str, words: tuple[str, ...], variants: list[str], seeds: str) -> str:
    named = [f"+variant={','.join(sorted(variants))}"] if any(variants) else []
    return f"{start} {shlex.join([*words, *named, f'seed={seeds}'])}"
