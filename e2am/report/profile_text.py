"""A profile's sentences and tables, for the terminal, the page and JSON."""

import json
from dataclasses import asdict
from typing import Any

from e2am.analysis.profile import Profile, Step, Trial
from e2am.analysis.stats import Effect
from e2am.common import units
from e2am.common.text_table import Table, one_line, print_table, wrapped

# The stages should add up to the whole step within this.
TOLERANCE = 0.05
# "Nothing helps" needs intervals that exclude a saving of this size.
NOTABLE_SAVING = 0.15
LAYERS_IN_TERMINAL = 5
joules = units.Quantity(mJ=1e-3, J=1, kJ=1e3, MJ=1e6)
duration = units.Quantity(ms=1e-3, s=1, min=60, h=3600)


def title(profile: Profile) -> str:
    model, data, variant = profile.names
    return f"{model} on {data}, {variant} ({profile.device})"


def _percent(change: float) -> str:
    return f"{100 * change:+.1f}".replace("-", "−")


def _saving(trial: Trial) -> str:
    energy, time_change = trial.energy, trial.time_change or 0.0
    assert energy and energy.low is not None and energy.high is not None
    return (
        f"saves {-energy.change:.0%} of the whole run's energy (95% interval {-energy.high:.0%} to "
        f"{-energy.low:.0%}), and takes {abs(time_change):.0%} "
        f"{'more' if time_change > 0 else 'less'} time"
    )


def answer(profile: Profile) -> list[tuple[str, str | None]]:
    """Sentences, each with the overrides that it leads up to."""
    step, lines = profile.step, list[tuple[str, str | None]]()
    same, changed = profile.advice(), profile.advice(changes_training=True)
    measured = [trial for trial in profile.levers if trial.energy]
    if same:
        lines.append((f"With the same training, this {_saving(same)}:", " ".join(same.overrides)))
    elif not measured:
        lines.append(("No lever could be measured, so there is no advice.", None))
    elif changed:
        lines.append(("No lever that keeps the training the same clearly saves energy.", None))
    elif any((trial.energy.low or 0) < -NOTABLE_SAVING for trial in measured if trial.energy):
        text = "No lever clearly saves energy, but the trials were too noisy to rule that out."
        lines.append((f"{text} A quieter machine or a larger --minutes helps.", None))
    elif untried := sum(trial.lacked_time for trial in profile.levers):
        text = f"No lever that was tried clearly saves energy, but {untried} lacked the time."
        lines.append((f"{text} A larger --minutes tries more.", None))
    else:
        lines.append(("Nothing helps: no lever that was tried clearly saves energy.", None))
    if changed:
        text = f"This {_saving(changed)}. It changes what is trained, so check the accuracy:"
        lines.append((text, " ".join(changed.overrides)))
    top = max(step.stages, key=lambda stage: stage.energy_j)
    text = (
        f"A step of {units.counted(step.images, 'image')} takes {joules(step.energy_j)} and "
        f"{duration(step.time_sec)}. Its largest stage is {top.name}, with {top.share:.0%}."
    )
    if profile.run_energy_j is not None:
        text += (
            f" The whole run would take about {joules(profile.run_energy_j)} and "
            f"{duration(profile.run_time_sec)}."
        )
    return [*lines, (text, None)]


def stage_table(step: Step) -> Table:
    figures = [(s.name, s.energy_j, s.share, s.time_sec) for s in step.stages]
    energy, seconds = (
        sum(getattr(s, key) for s in step.stages) for key in ("energy_j", "time_sec")
    )
    figures.append(("Sum of the stages", energy, step.stages_share, seconds))
    figures.append(("Whole step, measured apart", step.energy_j, 1.0, step.time_sec))
    rows = [[name, joules(j), f"{share:.1%}", duration(sec)] for name, j, share, sec in figures]
    return Table("A step by stage", ["Stage", "Energy", "Share", "Time"], rows)


def layer_table(step: Step, count: int) -> Table:
    rows = [
        [each.name, joules(each.energy_j), f"{each.share:.1%}", duration(each.time_sec), each.kind]
        for each in step.layers[:count]
    ]
    heading = f"The costliest {len(rows)} of {units.counted(len(step.layers), 'layer')}"
    columns = ["Layer", "Energy", "Share", "Time", "Type"]
    return Table(f"{heading}, estimated from their time", columns, rows, ("Type",))


def verdict(trial: Trial) -> str:
    if trial.saves:
        return "saves"
    return "costs" if trial.energy and trial.energy.excludes_zero else "cannot tell"


def lever_tables(profile: Profile) -> list[Table]:
    tables, columns = [], ["Override", "Energy, %", "Time, %", "Verdict"]
    for changes, heading in (
        (False, "keep the training the same"),
        (True, "change what is trained"),
    ):
        table = Table(f"Levers that {heading}, each alone", columns, [], ("Verdict",))
        for trial in profile.levers:
            if (energy := trial.energy) and trial.changes_training == changes:
                if energy.excludes_zero:
                    table.marks[len(table.rows), 3] = "good" if trial.saves else "bad"
                low, high = _percent(energy.low or 0), _percent(energy.high or 0)
                figures = (
                    f"{_percent(energy.change)} [{low}, {high}]",
                    _percent(trial.time_change or 0),
                )
                table.rows.append([*trial.overrides, *figures, verdict(trial)])
        tables += [table] if table.rows else []
    return tables


def notes(profile: Profile, with_details: bool) -> list[str]:
    """The details are errors' words, which may hold paths and so stay off the page."""
    found, step = [], profile.step
    trials = [*profile.levers, *profile.combinations]
    by_reason: dict[str, list[str]] = {}
    for trial in (trial for trial in trials if trial.reason):
        detail = f" ({trial.detail})" if with_details and trial.detail else ""
        by_reason.setdefault(f"{trial.reason}{detail}", []).append(" ".join(trial.overrides))
    found += [f"Not measured: {', '.join(names)}, since {why}." for why, names in by_reason.items()]
    if any(trial.lacked_time for trial in trials):
        found.append("A larger --minutes gives the trials more time.")
    for trial in profile.combinations:
        if trial.energy and not trial.saves:
            found.append(f"Measured again, {' '.join(trial.overrides)} did not clearly save.")
    if abs(step.stages_share - 1) > TOLERANCE:
        found.append(
            f"The stages add up to {step.stages_share:.0%} of the whole step, so they are rough. "
            "A quieter machine or a larger --minutes helps."
        )
    if step.passes_are_fused:
        found.append("Forward and backward run as one graph, so their split is an estimate.")
    if profile.ends_by_budget:
        found.append(
            "A budget ends this run. The savings are for the steps that fit in it today, and a "
            "real run would spend them on more steps."
        )
    if not profile.took_turns:
        found.append("The trials could not take turns, so the intervals allow for drift.")
    if profile.is_estimated:
        found.append(
            "Energy is estimated from CPU time, so waiting costs none and shows under Time alone."
        )
    return found


def print_profile(profile: Profile) -> None:
    for text, overrides in answer(profile):
        print(wrapped(text))
        if overrides:  # They must stay on one line.
            print(f"  {one_line(overrides)}")
    print()
    step = profile.step
    for table in (stage_table(step), layer_table(step, LAYERS_IN_TERMINAL), *lever_tables(profile)):
        print_table(table)
    for note in notes(profile, with_details=True):
        print(wrapped(note, "- "))


def _json_trial(trial: Trial) -> dict[str, Any]:
    energy = {key: getattr(trial.energy, key, None) for key in ("change", "low", "high")}
    kept = ("time_change", "changes_training", "reason", "detail")
    return {"overrides": trial.overrides, **energy, **{key: getattr(trial, key) for key in kept}}


def as_json(profile: Profile) -> str:
    step, changed = profile.step, profile.advice(changes_training=True)
    # Without overrides the run is the same one.
    nothing = Trial([], False, Effect(0.0, 0.0, 0.0), time_change=0.0)
    values = {
        "stages": list(map(asdict, step.stages)),
        "advice": _json_trial(profile.advice() or nothing),
        "advice_changing_training": changed and _json_trial(changed),
        "step": {key: getattr(step, key) for key in ("images", "energy_j", "time_sec")},
        "run": {"energy_j": profile.run_energy_j, "time_sec": profile.run_time_sec},
        "levers": list(map(_json_trial, profile.levers)),
        "layers": list(map(asdict, step.layers)),
        "energy_source": profile.energy_source,
        "estimated": profile.is_estimated,
        "notes": notes(profile, with_details=True),
    }
    return json.dumps(values, indent=1)
