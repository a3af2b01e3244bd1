"""What a reader should know beside a study's tables."""

import re
from collections import defaultdict

from e2am.analysis import stats
from e2am.analysis.arms import RECIPES, Arm, leading_keys, varying_keys
from e2am.analysis.comparison import Comparison
from e2am.analysis.conclusion import listed
from e2am.analysis.findings import Study
from e2am.analysis.judged_energy import lacks_a_gpu
from e2am.analysis.means import Means
from e2am.analysis.noise import Noise
from e2am.common import units
from e2am.results.commands import failed_commands
from e2am.results.record import Kind
from e2am.results.store import Run, count_unfinished

MAX_WARNINGS = 5
_OF_CODECARBON = (
    "CodeCarbon's rows have no seeds, so they are unpaired. They hold no accuracy, and do not say "
    "which parts of the energy are estimates."
)


def _without_details(warning: str) -> str:
    return re.sub(r" \(.*\)", "", warning)


def _how_to_repeat(arm: Arm) -> str:
    if arm.is_imported:
        return "One run gives no verdict. Run each variant three times or more."
    if arm.record and arm.record.kind in (Kind.USER_CODE, Kind.IMPORTED):
        return "One seed gives no verdict, however often it runs. Run each variant with three."
    cure = "--seeds 3" if arm.is_command else "seed=0,1,2"
    return f"One seed gives no verdict. Add {cure} to the command."


def of(study: Study, arms: list[Arm], noise: Noise) -> list[str]:
    notes = [] if study.paired else [_OF_CODECARBON]
    scored_by = study.scored_by
    if study.noise_floor is not None:
        twins = "; ".join(" and ".join(pair) for pair in study.twins[:3])
        runs = "twin runs"
        if noise.twins_in_turns.names and any(arm.controls for arm in arms):
            runs += " within one group, controls included,"
        notes.append(f"Noise floor: {runs} differ in energy by {study.noise_floor:.1%} ({twins}).")
    spreads = [
        s.sd for v in study.variants if (s := v.figures[scored_by.total]) and s.sd is not None
    ]
    if spreads and scored_by.lower_is_better:
        sd = stats.root_mean_square(spreads)
        notes.append(f"The {scored_by.name} varies by {sd:.2g} (SD) from seed to seed.")
    elif spreads:
        points = 100 * stats.root_mean_square(spreads)
        notes.append(f"Accuracy varies by {points:.2f} points (SD) from seed to seed.")
    notes += _on_evidence(study, arms)
    if (
        len(arms) > 1
        and arms[0].group != RECIPES
        and all(variant.seeds < 2 for variant in study.variants)
        and not any(arm.record and arm.record.searches for arm in arms)
    ):
        notes.append(_how_to_repeat(arms[0]))
    if len(arms) > 1 and not any(variant.is_baseline for variant in study.variants):
        flag = "`e2am report --baseline`" if arms[0].is_command else "--baseline"
        notes.append(f"There is no baseline to compare with. Run one, or name one with {flag}.")
    if len(arms) == 1 and arms[0].is_imported:
        notes.append("Rows are told apart by their project_name. Give each variant its own.")
    if any((run.record.seed or 0) < 0 for arm in arms for run in arm.runs):
        notes.append("Runs without a seed count as a seed each, and are paired in their order.")
    unscored = [v.name for v in study.variants if v.runs and not v.figures[scored_by.total]]
    # For commands, the conclusion says so.
    if (
        unscored
        and any(v.figures[scored_by.total] for v in study.variants)
        and not arms[0].is_command
    ):
        notes.append(
            f"These gave no {scored_by.name}, so only their cost is judged: {', '.join(unscored)}."
        )
    baselines = [arm for arm, v in zip(arms, study.variants, strict=True) if v.is_baseline]
    if arms[0].is_command and baselines[1:]:
        notes.append("Each version is compared with the baseline's runs of its own time.")
    elif keys := leading_keys(baselines, varying_keys(baselines)):
        notes.append(f"Each {keys[0]} has its own baseline. --by {keys[0]} compares those too.")
    counts = {
        "Other work kept the machine busy during": [
            (arm, sum(run.record.disturbed for run in arm.runs)) for arm in arms
        ],
        "Not judged, since another run was on the same counter at the same time": [
            (arm, sum(run.record.overlapped for run in arm.runs)) for arm in arms
        ],
        "An earlier e2am billed a second pass over the test set, which can pass for a cost": [
            (arm, sum(run.record.billed_two_tests for run in arm.runs)) for arm in arms
        ],
        "Diverged, so not ranked or judged": [(arm, arm.diverged) for arm in arms],
    }
    faults = (text for arm in arms for run in arm.runs for text in run.record.data_warnings)
    notes += [
        f"{scored_by.name.capitalize()} may mislead: {text}."
        for text in list(dict.fromkeys(faults))[:MAX_WARNINGS]
    ]
    warnings = (text for arm in arms for run in arm.runs for text in run.record.energy.warnings)
    for kind in list(dict.fromkeys(map(_without_details, warnings)))[:MAX_WARNINGS]:
        counts[f"The meter warned ({kind}) in"] = [
            (arm, sum(kind in map(_without_details, r.record.energy.warnings) for r in arm.runs))
            for arm in arms
        ]
    for text, by_arm in counts.items():
        if names := [f"{arm.name} ({units.counted(n, 'run')})" for arm, n in by_arm if n]:
            notes.append(f"{text}: {', '.join(names)}.")
    return notes


def of_unfinished(runs: list[Run]) -> list[str]:
    """For the report as a whole, since such runs are in no study."""
    notes = [f"Runs left out: {counts}."] if (counts := count_unfinished(runs)) else []
    failures = defaultdict(list)
    for record in failed_commands(run.record for run in runs):
        failures[record.variant_name].append(record)
    for name, records in failures.items():
        seeds = ", ".join(str(record.seed) for record in records)
        noun = "seed" if len(records) == 1 else "seeds"
        notes.append(f"Failed, so not ranked: {name} ({noun} {seeds}): {records[-1].error}")
    return notes


def _on_evidence(study: Study, arms: list[Arm]) -> list[str]:
    notes, judged = [], study.judged.replace("Energy", "energy")
    if study.measured_parts:
        notes.append(
            f"Verdicts, rankings and plots are of {judged}, which is measured. "
            "The rest is estimated, and counts only in totals and CO2."
        )
    elif study.estimated:
        ram = " The guess at RAM counts only in totals and CO2." if study.judged_parts else ""
        notes.append(f"Energy is estimated: it is CPU time multiplied by a guess at power.{ram}")
    elif study.judged_parts:
        notes.append("The guess at RAM counts only in totals and CO2.")
    if unmetered := [arm.name for arm in arms if any(lacks_a_gpu(r.record) for r in arm.runs)]:
        notes.append(
            f"A GPU was used and not metered, so no verdict is given: {listed(unmetered)}."
        )
    return notes


def of_drift(arms: list[Arm], compared: list[Comparison], noise: Noise) -> list[str]:
    notes = []
    if apart := [pair.drift_allowance for pair in compared if pair.drift_allowance]:
        cure = (
            ""
            if arms[0].record and arms[0].record.kind is Kind.TRAINER
            else " Run the variants alternately."
        )
        notes.append(
            f"In {len(apart)} of {units.counted(len(compared), 'comparison')}, the variants' runs "
            "neither took turns nor alternated. Those intervals allow for a drift of up to "
            f"{max(apart):.0%} (SD) between them.{cure}"
        )
    has_turns = any(arm.blocks for arm in arms)
    if has_turns and noise.twins_apart.names and not noise.twins_in_turns.names:
        notes.append("No twins took turns together, so that floor is not for runs that did.")
    return notes


def of_means(means: Means) -> list[str]:
    notes = []
    if names := list(means.through_controls):
        notes.append(
            f"The mean costs of {listed(names)} are adjusted through the controls, since the "
            f"baseline's energy differed by up to {means.largest_drift:.1%} between groups. "
            "results.csv has what was measured."
        )
    if names := means.with_unused_seeds:
        notes.append(f"The means of {listed(names)} leave out seeds that no comparison has.")
    if names := list(means.for_missing_seeds):
        notes.append(
            f"The means of {listed(names)} are adjusted for the seeds that only the baseline has."
        )
    if means.carbon_intensity is not None:
        notes.append(
            "The runs' carbon intensities differ, so all CO2 is stated at "
            f"{means.carbon_intensity:g} g/kWh. --by energy.country gives each its own."
        )
    return notes
