"""Each study, with its text."""

from typing import Any

from e2am.analysis import conclusion
from e2am.analysis.arms import RECIPES
from e2am.analysis.cohorts import Cohort
from e2am.analysis.comparison import DEFAULT_MARGIN
from e2am.analysis.findings import Study
from e2am.analysis.study import analyse
from e2am.report import methods, wording
from e2am.results.record import UNSTATED
from e2am.results.table import hardware_name


def _title(cohort: Cohort, conditions: dict[str, str]) -> str:
    records = [arm.record for arm in cohort.arms if arm.record]

    def each(values: list[Any]) -> str:
        return conclusion.listed(list(dict.fromkeys(map(str, values))))

    models, data = each([r.model_name for r in records]), each([r.dataset_name for r in records])
    if any(record.config.get("data", {}).get("train_limit") for record in records):
        images = each([f"{record.data.get('train_images', 0):,}" for record in records])
        data = f"{images} training images of {data}"
    title = f"{'Recipes for ' if cohort.arms[0].group == RECIPES else ''}{models} on {data}"
    if models == data == UNSTATED:
        title = "Rows of CodeCarbon" if cohort.first.imported else "Commands"
    if cohort.conditions["budget"]:
        title += f", {conditions['budget']}"
    return f"{title} ({each([hardware_name(record.hardware) for record in records])})"


def analyse_all(
    cohorts: list[Cohort],
    target: float | None = None,
    baseline: str | None = None,
    margin: float = DEFAULT_MARGIN,
) -> list[Study]:
    studies = [analyse(cohort, target, baseline, margin) for cohort in cohorts]
    for number, (study, cohort) in enumerate(zip(studies, cohorts, strict=True), 1):
        study.conditions = {t: wording.describe(t, v) for t, v in cohort.conditions.items()}
        study.title = _title(cohort, study.conditions)
        study.methods = methods.of(cohort.arms, study, margin)
        if len(studies) > 1:
            study.title = f"Set {number}: {study.title}"
        if differences := wording.contrast(cohort.conditions, cohorts[0].conditions):
            sources = (c.conditions["energy source"] or {} for c in (cohort, cohorts[0]))
            note = f"Not compared with set 1, which differs in {differences}."
            if keys := wording.keys_to_compare(cohort.conditions, cohorts[0].conditions):
                note += f" To compare them, add {' '.join(f'--by {key}' for key in keys)}."
            if "source_hash" in differences:
                note += " If your edits changed nothing that matters, add --same-code."
            if len({source.get("watts") for source in sources} - {None}) > 1:
                note += " On one machine, repeat=true runs the older ones at today's watts."
            study.notes.insert(0, note)
    return studies
