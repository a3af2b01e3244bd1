"""A study with its text, which every format of a report shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from e2am.analysis.arms import RECIPES
from e2am.analysis.conditions import CARBON
from e2am.analysis.findings import Study
from e2am.common import units
from e2am.report import caveats, conclusion, labels, methods, settling, wording
from e2am.results.record import UNSTATED
from e2am.results.table import hardware_name


@dataclass
class Plot:
    path: Path
    caption: str
    # It comes straight after the conclusion.
    leads: bool


@dataclass
class Section:
    study: Study
    title: str
    # By topic.
    conditions: dict[str, str]
    conclusion: list[str]
    notes: list[str]
    plots: list[Plot] = field(default_factory=list)

    @cached_property
    def methods(self) -> list[str]:
        """Only when asked for, since the techniques' words need torch."""
        return methods.paragraphs(self.study)

    @property
    def advice(self) -> settling.Advice | None:
        return settling.advice(self.study)


def energy_unit(studies: list[Study]) -> str:
    """One for a whole report, so that any two of its figures compare at a glance."""
    energies = (variant.judged_energy_j for study in studies for variant in study.variants)
    return units.joules.scale(min((energy.mean for energy in energies if energy), default=0)).unit


def describe(studies: list[Study], given_labels: Mapping[str, str] | None = None) -> list[Section]:
    sections, unit = [], energy_unit(studies)
    for number, study in enumerate(studies, 1):
        labels.apply(study, given_labels or {})
        study.energy_unit = unit
        values = dict(study.cohort.conditions)
        if study.means.carbon_intensity is not None:
            values[CARBON] = {"g_per_kwh": study.means.carbon_intensity}
        conditions = {topic: wording.condition(topic, values[topic]) for topic in values}
        title = f"Set {number}: {_title(study)}" if studies[1:] else _title(study)
        answer, further = conclusion.sentences(study)
        notes = further + caveats.notes(study, studies[0])
        sections.append(Section(study, title, conditions, answer, notes))
    return sections


def _title(study: Study) -> str:
    def each(values: Iterable[object]) -> str:
        return wording.listed(list(dict.fromkeys(map(str, values))))

    records = [arm.record for arm in study.arms]
    models, data = each(r.model_name for r in records), each(r.dataset_name for r in records)
    if any(record.config.get("data", {}).get("train_limit") for record in records):
        images = each(f"{record.data.get('train_images', 0):,}" for record in records)
        data = f"{images} training images of {data}"
    title = f"{'Recipes for ' if study.arms[0].group == RECIPES else ''}{models} on {data}"
    if models == data == UNSTATED:
        title = "Commands" if study.paired else "Rows of CodeCarbon"
    if budget := study.cohort.conditions["budget"]:
        title += f", {wording.condition('budget', budget)}"
    return f"{title} ({each(hardware_name(record.hardware) for record in records)})"
