"""The audit's rules. Each yields (variants, message), and its name is the finding's `rule`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, combinations, pairwise
from statistics import fmean, median

from e2am.analysis import stats
from e2am.audit import names
from e2am.audit.columns import meanings, normalise
from e2am.audit.sheet import Row, RowGroup, Sheet

Found = Iterator[tuple[list[RowGroup], str]]

# Gaps between twins below these are not worth a finding.
TWIN_ENERGY_GAP, TWIN_MEMORY_GAP = 0.01, 0.10
# The dirtiest grids emit about 1.3 kg/kWh, and no training draws under 0.1 W or over 10 MW.
MAX_KG_PER_KWH, WATTS = 2.0, (0.1, 1e7)
# Behind a mean ± SD, in a table that does not say.
ASSUMED_RUNS = 3
# Columns that are empty when all is well, or that only some models have.
_REMARKS = (
    r"(in)?active_techniques|resumed_from_epoch|stopped_by|packed_bytes|turn_group|paused_sec"
)
_REMARKS += r"|loss|perplexity|warnings?|notes?|errors?"
_REMARKS += r"|trained_(samples|tokens)|energy_per_(sample|token)_j"


def _differing_settings(a: RowGroup, b: RowGroup) -> list[str]:
    headings = dict.fromkeys(heading for v in (a, b) for heading in v.rows[0].settings)
    # The number type is what such variants are about.
    headings = {h: None for h in headings if normalise(h) not in ("precision", "dtype")}
    return [heading for heading in headings if a.setting(heading) != b.setting(heading)]


def _twins(sheet: Sheet) -> list[tuple[RowGroup, RowGroup]]:
    """The same name and settings, in two series. Names that only mean the same would be a guess."""
    alike = defaultdict(list)
    for variant in sheet.variants:
        settings = frozenset(variant.rows[0].settings.items())
        alike[names.stem(variant.rows[0].texts["variant"]), settings].append(variant)
    return [(a, b) for same in alike.values() for a, b in pairwise(same) if a.group != b.group]


def _subsets(sheet: Sheet, variant: RowGroup) -> list[RowGroup]:
    return [other for other in sheet.variants if other.techniques < variant.techniques]


def _steps(sheet: Sheet) -> Iterator[tuple[RowGroup, RowGroup]]:
    """Each variant with the one it adds a technique to, or else with the baseline."""
    for variant in sheet.variants:
        size = len(variant.techniques)
        fewer = [v for v in _subsets(sheet, variant) if len(v.techniques) in (0, size - 1)]
        if fewer:
            yield variant, max(fewer, key=partial(_nearness, variant))


def _nearness(variant: RowGroup, other: RowGroup) -> tuple[bool, int, int]:
    differences = len(_differing_settings(variant, other))
    return other.group == variant.group, len(other.techniques), -differences


def _gap(a: RowGroup, b: RowGroup, role: str) -> float | None:
    ours, theirs = a.mean(role), b.mean(role)
    if not ours or not theirs:
        return None
    return max(-600, min(math.log(ours) - math.log(theirs), 600))  # exp() overflows past 709.


def _log_energies(variant: RowGroup) -> dict[str, float]:
    """By seed. Without seeds, no row pairs with another variant's."""
    by_seed = defaultdict(list)
    for number, row in enumerate(variant.rows):
        if joules := row.get("energy"):
            by_seed[row.texts.get("seed", f"{variant.name} {number}")].append(math.log(joules))
    return {seed: fmean(repeats) for seed, repeats in by_seed.items()}


def _hides_settings(variant: RowGroup) -> bool:
    keyed = {
        (row.texts.get("seed"), row.texts["key"]) for row in variant.rows if "key" in row.texts
    }
    return len(keyed) > len({seed for seed, _ in keyed})


def _sample(variant: RowGroup) -> tuple[stats.Spread, int] | None:
    """Log energy's mean and SD, and the number of runs behind them."""
    logs = list(_log_energies(variant).values())
    if len(logs) == 1 and (sd := variant.energy_spread()):
        runs = int(variant.mean("runs") or ASSUMED_RUNS)
        return (stats.Spread(logs[0], sd / math.exp(logs[0])), runs) if runs > 1 else None
    spread = stats.spread(logs)
    return (spread, len(logs)) if spread and len(logs) > 1 else None


def _assumed_runs(*variants: RowGroup) -> str:
    unstated = any(len(variant.rows) == 1 and not variant.mean("runs") for variant in variants)
    return f", if each ± is an SD of {ASSUMED_RUNS} runs" if unstated else ""


def _tested(a: RowGroup, b: RowGroup) -> stats.Effect | None:
    """The change in energy: paired by seed if possible, else by Welch. None without repeats."""
    ours, theirs = _log_energies(a), _log_energies(b)
    changes = [value - theirs[seed] for seed, value in ours.items() if seed in theirs]
    if len(changes) > 1:
        return stats.ratio(changes)
    first, second = _sample(a), _sample(b)
    return stats.from_logs(stats.welch(first, second)) if first and second else None


def _machine(row: Row) -> tuple[str, ...]:
    return tuple(v for h, v in row.settings.items() if re.search("(?i)device|hardware|[cg]pu", h))


def inconsistent_units(sheet: Sheet) -> Found:
    if sheet.sound_units:
        return
    rows = [(variant, row) for variant in sheet.variants for row in variant.rows]
    wrong = defaultdict(list)
    # Only like hardware draws a like power.
    watts = defaultdict(list)
    for _, row in rows:
        if (joules := row.get("energy")) and (seconds := row.get("time")):
            watts[_machine(row)].append(joules / seconds)
    scores = [
        a for _, r in rows for k in ("best_accuracy", "accuracy") for a in r.amounts.get(k, [])
    ]
    in_percent = bool(scores) and median(score.value for score in scores) > 1
    for variant, row in rows:
        for role in ("energy", "time", "co2", "memory"):
            for a, b in combinations([a for a in row.amounts.get(role, []) if a.certain], 2):
                if abs(a.value - b.value) > a.rounding + b.rounding + 0.005 * a.value:
                    wrong[f"{a.heading} and {b.heading} give different amounts"].append(variant)
        for score in (a for k in ("best_accuracy", "accuracy") for a in row.amounts.get(k, [])):
            # One percent and less may be real, where there are many classes.
            if (
                score.value > 100
                or (score.value > 1 and not in_percent)
                or (in_percent and 0.3 < score.value < 1)
            ):
                wrong[f"{score.heading} mixes shares and percentages"].append(variant)
        if (joules := row.get("energy")) and (seconds := row.get("time")):
            power, usual = joules / seconds, median(watts[_machine(row)])
            stated = row.certain("energy") and row.certain("time")
            if not usual / 30 < power < usual * 30 or (stated and not WATTS[0] < power < WATTS[1]):
                wrong["energy over time is an implausible power"].append(variant)
        joules, kg = row.certain("energy"), row.certain("co2")
        if joules and kg and kg / (joules / 3.6e6) > MAX_KG_PER_KWH:
            wrong["CO2 over energy is more than any grid emits; grams, not kg?"].append(variant)
        if (row.get("nonzero") or 0) > (row.get("parameters") or math.inf):
            wrong["there are more nonzero parameters than parameters"].append(variant)
    for message, variants in wrong.items():
        yield variants, message


def twins_disagree(sheet: Sheet) -> Found:
    for a, b in _twins(sheet):
        gap, effect = _gap(a, b, "energy"), _tested(a, b)
        explained = effect is not None and (effect.p or 0) >= stats.ALPHA
        if gap is not None and abs(gap) > TWIN_ENERGY_GAP and not explained:
            share = -math.expm1(-abs(gap))
            yield (
                [a, b],
                f"one configuration by their names, yet their energy differs by {share:.1%}",
            )


def contaminated_memory(sheet: Sheet) -> Found:
    for pair in _twins(sheet):
        if abs(_gap(*pair, "memory") or 0) > TWIN_MEMORY_GAP:
            low, high = sorted(pair, key=lambda variant: variant.mean("memory") or 0)
            peak = high.mean("memory")
            unit = " MiB" if high.rows[0].certain("memory") else ""
            peaks = f"{low.mean('memory'):,.5g} and {peak:,.5g}{unit}"
            message = f"one configuration, yet its peak memory is {peaks}"
            copies = [v for v in sheet.variants if v is not high and v.mean("memory") == peak]
            if copies:
                message += f", and {', '.join(v.name for v in copies)} has the latter to the digit"
            yield [*pair, *copies], f"{message}; a peak may have carried over from another run"


def effect_within_noise(sheet: Sheet) -> Found:
    gaps = [gap for pair in _twins(sheet) if (gap := _gap(*pair, "energy")) is not None]
    # Twins' gaps have a true mean of zero, so each is one degree of freedom.
    limit = stats.critical_t(len(gaps)) * stats.root_mean_square(gaps) if gaps else 0
    for variant, reference in _steps(sheet):
        gap = _gap(variant, reference, "energy")
        if gap is None or _hides_settings(variant) or _hides_settings(reference):
            continue
        effect = _tested(variant, reference)
        # The figure that the interval is about, which is also the report's.
        share = effect.change if effect else math.expm1(gap)
        change = f"its {share:+.1%} in energy against {reference.name}"
        if effect:
            if (effect.p or 0) >= stats.ALPHA:
                yield (
                    [variant],
                    f"{change} has a 95% interval of {effect.low:+.1%} to {effect.high:+.1%}"
                    + _assumed_runs(variant, reference),
                )
        elif abs(gap) < limit:
            reach = f"{math.expm1(-limit):+.0%} to {math.expm1(min(limit, 20)):+.0%}"
            yield [variant], f"{change} is within what the twins' noise allows ({reach}, at 95%)"


def technique_did_nothing(sheet: Sheet) -> Found:
    idle = defaultdict(list)
    for variant in sheet.variants:
        listed = (set(re.split(r"\+|, ", row.texts.get("inactive", ""))) for row in variant.rows)
        for name in sorted(set.intersection(*listed) - {""}):
            idle[f"{name} is recorded as inactive"].append(variant)
        if "l1" in variant.techniques:
            nonzero = variant.mean("nonzero")
            if variant.mean("sparsity") == 0 or (nonzero and nonzero == variant.mean("parameters")):
                idle["l1 (sparsity) is on, but no weight is zero"].append(variant)
        if "eag" in variant.techniques and not any("inactive" in r.texts for r in variant.rows):
            without = [v for v in sheet.variants if v.techniques == variant.techniques - {"eag"}]
            role = "epochs_run" if variant.values("epochs_run") else "time"
            gaps = [gap for other in without if (gap := _gap(variant, other, role)) is not None]
            if gaps and min(gaps) >= 0:
                idle["eag (early exit) is on, but the run is no shorter than without it"].append(
                    variant
                )
    for message, variants in idle.items():
        yield variants, message


def confounded_settings(sheet: Sheet) -> Found:
    split = defaultdict(list)
    for variant in sheet.variants:
        if variant.split_by:
            split[", ".join(variant.split_by)].append(variant)
        if _hides_settings(variant):
            yield [variant], "rows of one seed differ in config_key, so they may not be repeats"
    for headings_text, variants in split.items():
        yield variants, f"rows of one name differ in {headings_text}, so they are not pooled"
    states_batch = any(re.search(r"batch|^bs$", normalise(h)) for h in sheet.headings)
    for variant, reference in _steps(sheet):
        if headings := _differing_settings(variant, reference):
            changes = (f"{h} ({reference.setting(h)} to {variant.setting(h)})" for h in headings)
            yield [variant], f"against {reference.name}, it also changes {', '.join(changes)}"
        growth = _gap(variant, reference, "memory") or 0
        if (
            variant.techniques - reference.techniques in ({"amp"}, {"fp16"}, {"bf16"})
            and growth > 0.05
            and not states_batch
        ):
            yield (
                [variant],
                (
                    f"amp usually lowers memory, but it is {math.expm1(growth):.0%} above "
                    f"{reference.name}, and no batch size is given; the batch may have changed too"
                ),
            )
    grids = defaultdict(list)
    for variant in sheet.variants:
        for row in variant.rows:
            joules, co2 = (
                row.certain("energy"),
                [a for a in row.amounts.get("co2", []) if a.certain],
            )
            precise = all(
                a.rounding < 0.02 * a.value for a in (*co2[:1], *row.amounts.get("energy", [])[:1])
            )
            if joules and co2 and precise:
                grids[co2[0].value / (joules / 3.6e6)].append(variant)
    usual = median(grids) if grids else 0
    if odd := [
        v for kg, same in grids.items() if 0.1 < abs(math.log(kg / usual)) < 5 for v in same
    ]:
        yield odd, f"its CO2 implies another carbon intensity than the usual {usual:.3g} kg/kWh"


def stack_costs_more(sheet: Sheet) -> Found:
    most = max(len(variant.techniques) for variant in sheet.variants)
    # Other words may be sizes or versions, which nobody expects to save energy.
    stacks = (v for v in sheet.variants if v.techniques <= set(names.KNOWN))
    for full in (v for v in stacks if len(v.techniques) == most > 1):
        cheaper = [
            other
            for other in _subsets(sheet, full)
            if (_gap(full, other, "energy") or 0) > 0.05
            and not ((effect := _tested(full, other)) and (effect.p or 0) >= stats.ALPHA)
        ]
        if cheaper := sorted(cheaper, key=lambda variant: variant.mean("energy") or 0)[:2]:
            listed = " and ".join(variant.name for variant in cheaper)
            yield (
                [full, *cheaper],
                f"{full.name} has every technique, yet uses more energy than {listed}",
            )


def single_run(sheet: Sheet) -> Found:
    spreads = (a.spread for v in sheet.variants for a in chain(*v.rows[0].amounts.values()))
    if any(spreads) and not any(variant.energy_spread() for variant in sheet.variants):
        return  # There were repeats, though the energy's spread is not given.
    if any(re.search(r"(^|_)(sd|std|stdev|sem|ci)(_|$)", normalise(h)) for h in sheet.headings):
        return
    once = [v for v in sheet.variants if len(v.rows) == 1 and v.energy_spread() is None]
    if once := [variant for variant in once if (variant.mean("runs") or 1) == 1]:
        yield once, "one run a variant, so nothing shows how much a repeat would differ"


def empty_column(sheet: Sheet) -> Found:
    for heading in sheet.empty_headings:
        if not re.fullmatch(_REMARKS, normalise(heading)):
            yield [], f"{heading} is empty"
    if not any(meaning.role == "energy" for meaning in meanings(sheet.headings).values()):
        yield [], "no heading was recognised as energy, so it went unchecked; see --column"
    for variant in sheet.variants:
        if unread := [remark for row in variant.rows for remark in row.unread]:
            yield [variant], f"{unread[0]}, which is taken as not measured"
    for role in ("energy", "time", "co2", "memory"):
        if zeros := [variant for variant in sheet.variants if 0 in variant.values(role)]:
            yield zeros, f"{role} is 0, which probably stands for not measured"


def no_validation_split(sheet: Sheet) -> Found:
    named = any(re.search(r"(^|_)val(id|idation)?(_|$)", normalise(h)) for h in sheet.headings)
    if not named and any(variant.values("best_accuracy") for variant in sheet.variants):
        yield (
            [],
            "no validation figure is given, so the best epoch may have been chosen on test data",
        )


RULES = (
    inconsistent_units,
    single_run,
    twins_disagree,
    contaminated_memory,
    effect_within_noise,
    technique_did_nothing,
    confounded_settings,
    stack_costs_more,
    empty_column,
    no_validation_split,
)
