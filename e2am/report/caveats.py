"""What a reader should know beside a study's tables."""

import re
from collections import Counter

from e2am.analysis import stats
from e2am.analysis.arms import RECIPES, Arm, leading_keys, varying_keys
from e2am.analysis.conditions import Conditions, keys_to_compare
from e2am.analysis.findings import Study
from e2am.analysis.judged_energy import lacks_a_gpu
from e2am.common import units
from e2am.common.grouping import grouped
from e2am.report import costs, phases
from e2am.report.gpu_notes import gpu_notes
from e2am.report.wording import contrast, judged_energy, listed
from e2am.results.commands import failed_commands
from e2am.results.record import Kind
from e2am.results.store import Run, count_unfinished

MAX_WARNINGS = 5
_UNPAIRED = (
    "CodeCarbon's rows have no seeds, so they are unpaired. They hold no accuracy, and do not say "
    "which parts of the energy are estimates."
)
_HOW_TO_REPEAT = {
    Kind.TRAINER: "One seed gives no verdict. Add seed=0,1,2 to the command.",
    Kind.COMMAND: "One seed gives no verdict. Add --seeds 3 to the command.",
    Kind.USER_CODE: "One seed gives no verdict, however often it runs. "
    "Run each variant with three.",
    Kind.IMPORTED: "One run gives no verdict. Run each variant three times or more.",
}


def notes(study: Study, first: Study) -> list[str]:
    """`first` is the report's first study, which may be this one."""
    texts = _on_other_set(study.cohort.conditions, first.cohort.conditions)
    texts += [] if study.paired else [_UNPAIRED]
    texts += phases.notes(study) + costs.notes(study)
    texts += _on_noise(study) + _on_evidence(study) + _on_design(study) + _on_runs(study)
    return texts + gpu_notes(study) + _on_drift(study) + _on_means(study)


def unfinished_runs(runs: list[Run]) -> list[str]:
    """For the report as a whole, since such runs are in no study."""
    notes = [f"Runs left out: {counts}."] if (counts := count_unfinished(runs)) else []
    failures = grouped(failed_commands(run.record for run in runs), lambda r: r.variant_name)
    for name, records in failures.items():
        seeds = ", ".join(str(record.seed) for record in records)
        noun = "seed" if len(records) == 1 else "seeds"
        notes.append(f"Failed, so not ranked: {name} ({noun} {seeds}): {records[-1].error}")
    return notes


def _on_other_set(here: Conditions, there: Conditions) -> list[str]:
    def values(topic: str, key: str) -> set:
        return {(side[topic] or {}).get(key) for side in (here, there)}

    if not (differences := contrast(here, there)):
        return []
    note = f"Not compared with set 1, which differs in {differences}."
    if keys := keys_to_compare(here, there):
        note += f" To compare them, add {' '.join(f'--by {key}' for key in keys)}."
    if len(values("model", "source_hash")) > 1:
        note += " If your edits changed nothing that matters, add --same-code."
    if len(values("energy source", "watts") - {None}) > 1:
        note += " On one machine, repeat=true runs the older ones at today's watts."
    return [note]


def _on_noise(study: Study) -> list[str]:
    notes, twins, quality = [], study.noise.twins, study.quality
    if twins.gap is not None:
        names = "; ".join(" and ".join(map(study.label, pair)) for pair in twins.names[:3])
        runs = "twin runs"
        if twins is study.noise.twins_in_turns and any(arm.controls for arm in study.arms):
            runs += " within one group, controls included,"
        notes.append(f"Noise floor: {runs} differ in energy by {twins.gap:.1%} ({names}).")
    scores = (variant.figures[quality.total] for variant in study.variants)
    if spreads := [score.sd for score in scores if score and score.sd is not None]:
        sd = stats.root_mean_square(spreads)
        varies = f"Accuracy varies by {100 * sd:.2f} points"
        if quality.lower_is_better:
            varies = f"The {quality.name} varies by {sd:.2g}"
        notes.append(f"{varies} (SD) from seed to seed.")
    return notes


def _on_design(study: Study) -> list[str]:
    notes, arms, variants, kind = [], study.arms, study.variants, study.arms[0].kind
    baselines = [arm for arm, variant in zip(arms, variants, strict=True) if variant.is_baseline]
    wants_verdicts = arms[0].group != RECIPES and not any(arm.record.searches for arm in arms)
    if len(arms) > 1 and wants_verdicts and all(variant.seeds < 2 for variant in variants):
        notes.append(_HOW_TO_REPEAT[kind])
    if len(arms) > 1 and not baselines:
        flag = "`e2am report --baseline`" if kind is Kind.COMMAND else "--baseline"
        notes.append(f"There is no baseline to compare with. Run one, or name one with {flag}.")
    if len(arms) == 1 and kind is Kind.IMPORTED:
        notes.append("Rows are told apart by their project_name. Give each variant its own.")
    if any((record.seed or 0) < 0 for arm in arms for record in arm.records):
        notes.append("Runs without a seed count as a seed each, and are paired in their order.")
    quality, total = study.quality.name, study.quality.total
    unscored = ", ".join(v.label for v in variants if v.runs and not v.figures[total])
    # For commands, the conclusion says so.
    if unscored and any(v.figures[total] for v in variants) and kind is not Kind.COMMAND:
        notes.append(f"These gave no {quality}, so only their cost is judged: {unscored}.")
    if kind is Kind.COMMAND and baselines[1:]:
        notes.append("Each version is compared with the baseline's runs of its own time.")
    elif keys := leading_keys(baselines, varying_keys(baselines)):
        notes.append(f"Each {keys[0]} has its own baseline. --by {keys[0]} compares those too.")
    return notes


def _without_details(warnings: list[str]) -> list[str]:
    return [re.sub(r" \(.*\)", "", warning) for warning in warnings]


def _on_runs(study: Study) -> list[str]:
    records = [(arm, record) for arm in study.arms for record in arm.records]
    faults = dict.fromkeys(text for _, record in records for text in record.data_warnings)
    quality = study.quality.name.capitalize()
    notes = [f"{quality} may mislead: {text}." for text in list(faults)[:MAX_WARNINGS]]
    # An arm stands once for each of its runs that a note applies to.
    affected: dict[str, list[Arm]] = {
        "Other work kept the machine busy during": [arm for arm, r in records if r.disturbed],
        "Not judged, since another run was on the same counter at the same time": [
            arm for arm, r in records if r.overlapped
        ],
        "An earlier e2am billed a second pass over the test set, which can pass for a cost": [
            arm for arm, r in records if r.billed_two_tests
        ],
        "Diverged, so not ranked or judged": [a for a in study.arms for _ in range(a.diverged)],
    }
    warned = [(arm, _without_details(record.energy.warnings)) for arm, record in records]
    for text in list(dict.fromkeys(text for _, texts in warned for text in texts))[:MAX_WARNINGS]:
        affected[f"The meter warned ({text}) in"] = [arm for arm, texts in warned if text in texts]
    for text, arms in affected.items():
        counts = {study.label(arm.name): n for arm, n in Counter(arms).items()}
        if names := [f"{label} ({units.counted(n, 'run')})" for label, n in counts.items()]:
            notes.append(f"{text}: {', '.join(names)}.")
    return notes


def _on_evidence(study: Study) -> list[str]:
    notes = []
    if study.measured_parts:
        notes.append(
            f"Verdicts, rankings and plots are of {judged_energy(study)}, which is measured. "
            "The rest is estimated, and counts only in totals and CO2."
        )
    elif study.estimated:
        ram = " The guess at RAM counts only in totals and CO2." if study.judged_parts else ""
        notes.append(f"Energy is estimated: it is CPU time multiplied by a guess at power.{ram}")
    elif study.judged_parts:
        notes.append("The guess at RAM counts only in totals and CO2.")
    lacking = [arm.name for arm in study.arms if any(map(lacks_a_gpu, arm.records))]
    if unmetered := listed(list(map(study.label, lacking))):
        notes.append(f"A GPU was used and not metered, so no verdict is given: {unmetered}.")
    return notes


def _on_drift(study: Study) -> list[str]:
    notes, arms, compared, noise = [], study.arms, study.comparisons, study.noise
    if apart := [pair.drift_allowance for pair in compared if pair.drift_allowance]:
        cure = "" if arms[0].kind is Kind.TRAINER else " Run the variants alternately."
        notes.append(
            f"In {len(apart)} of {units.counted(len(compared), 'comparison')}, the variants' runs "
            "neither took turns nor alternated. Those intervals allow for a drift of up to "
            f"{max(apart):.0%} (SD) between them.{cure}"
        )
    has_turns = any(arm.blocks for arm in arms)
    if has_turns and noise.twins_apart.names and not noise.twins_in_turns.names:
        notes.append("No twins took turns together, so that floor is not for runs that did.")
    return notes


def _on_means(study: Study) -> list[str]:
    notes, means = [], study.means
    if names := list(map(study.label, means.through_controls)):
        notes.append(
            f"The mean costs of {listed(names)} are adjusted through the controls, since the "
            f"baseline's energy differed by up to {means.largest_drift:.1%} between groups. "
            "results.csv has what was measured."
        )
    if names := list(map(study.label, means.with_unused_seeds)):
        notes.append(f"The means of {listed(names)} leave out seeds that no comparison has.")
    if names := list(map(study.label, means.for_missing_seeds)):
        notes.append(
            f"The means of {listed(names)} are adjusted for the seeds that only the baseline has."
        )
    if means.carbon_intensity is not None:
        notes.append(
            "The runs' carbon intensities differ, so all CO2 is stated at "
            f"{means.carbon_intensity:g} g/kWh. --by energy.country gives each its own."
        )
    return notes
