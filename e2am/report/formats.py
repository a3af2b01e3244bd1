"""Studies for the terminal, JSON, Markdown and HTML. In each, users' text stays text."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from e2am.analysis.comparison import Comparison
from e2am.analysis.effects import GridEffect
from e2am.analysis.findings import Study, VariantResult
from e2am.analysis.footprint import Footprint
from e2am.analysis.searches import Outcome
from e2am.common import units
from e2am.common.text_table import Table, one_line, print_table, wrapped
from e2am.report import footprint as footprints
from e2am.report import phases, settling, tables
from e2am.report.searches import search_sentences
from e2am.report.sections import Plot, Section, describe, energy_unit
from e2am.report.wording import REASONS, effect_name, reason


class Report:
    def __init__(
        self,
        studies: list[Study],
        notes: Sequence[str] = (),
        searches: Sequence[Outcome] = (),
        footprint: Footprint | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        self.studies, self.sections, self.searches = studies, describe(studies, labels), searches
        self.joules = units.joules.only(energy_unit(studies))
        # What goes before all the sections, and what goes after them.
        self.opening = [text for one in searches for text in search_sentences(one, self.joules)]
        self.notes = list(notes)
        self.footprint = footprint


def _json_set(section: Section) -> dict[str, Any]:
    study = section.study

    def comparison(pair: Comparison) -> dict[str, Any]:
        values = asdict(pair) | {"reason": reason(study, pair)}
        del values["switched"]
        return values | {"other_cause": pair.other_cause and REASONS[pair.other_cause]}

    def variant(result: VariantResult) -> dict[str, Any]:
        sides = {"vs_baseline": result.vs_baseline, "vs_previous": result.vs_previous}
        return asdict(result) | {side: comparison(pair) for side, pair in sides.items() if pair}

    def effect(found: GridEffect) -> dict[str, Any]:
        changes = {key: value for key, value in asdict(found).items() if key != "levels"}
        return {"name": effect_name(found), "is_interaction": found.is_interaction, **changes}

    return {
        "title": section.title,
        "conditions": section.conditions,
        "variants": list(map(variant, study.variants)),
        "estimated": study.estimated,
        "noise_floor": study.noise.twins.gap,
        "twins": study.noise.twins.names,
        "target_accuracy": study.target_accuracy,
        "cheapest": study.cheapest,
        "notes": section.notes,
        "measured_parts": study.measured_parts,
        "conclusion": section.conclusion,
        "effects": list(map(effect, study.effects)),
        "methods": section.methods,
        "by": study.cohort.by,
        "quality": study.quality.name,
        "paired": study.paired,
        "judged_parts": study.judged_parts,
        "to_settle": section.advice and asdict(section.advice),
        "target": study.target,
        "inferences": study.inferences,
    }


def _json_footprint(footprint: Footprint) -> dict[str, Any]:
    return {
        "total": asdict(footprint.total),
        "by_purpose": {kind.value: asdict(part) for kind, part in footprint.by_purpose.items()},
        "prices": asdict(footprint.prices),
        "not_counted": footprints.not_counted(footprint),
        "co2_eq_emissions": footprints.co2_eq_emissions(footprint),
    }


def as_json(report: Report, **further: Any) -> str:
    statistics = dict.fromkeys(text for section in report.sections for text in section.methods[-1:])
    values = {
        "sets": list(map(_json_set, report.sections)),
        "notes": [*statistics, *report.notes],
        "searches": list(map(asdict, report.searches)),
        "footprint": report.footprint and _json_footprint(report.footprint),
    }
    return json.dumps(values | further, indent=1)


def print_report(report: Report, typed: settling.Typed | None = None) -> None:
    commands = {outcome.best_command for outcome in report.searches}
    for text in report.opening:  # A command must stay on one line.
        print(one_line(text) if text in commands else wrapped(text))
    for number, section in enumerate(report.sections):
        if number or report.opening:
            print()
        print(wrapped(f"== {section.title} =="), end="\n\n")
        print(*map(wrapped, section.conclusion), sep="\n", end="\n\n")
        for table in tables.for_study(section.study, brief=True):
            print_table(table)
        for note in phases.origins(section.study) + section.notes:
            print(wrapped(note, "- "))
        if advice := settling.advice(section.study, typed):
            print(wrapped(advice.sentence, "- "))
            if advice.command:
                print(f"  {one_line(advice.command)}")
    for note in report.notes:
        print(wrapped(note))
    if report.footprint and report.footprint.total.money:
        print(wrapped(footprints.sentence(report.footprint, report.joules)))


def markdown_text(text: str) -> str:
    # An underscore between letters or digits is never emphasis, so names stay readable.
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(table: Table) -> str:
    rule = [":--" if is_text else "--:" for is_text in table.is_text]
    rows = [list(map(markdown_text, row)) for row in table.with_remarks().rows]
    for row, column in table.marks:
        verdict = table.rows[row][column]
        rows[row][column] = rows[row][column].replace(verdict, f"**{verdict}**", 1)
    lines = (list(map(markdown_text, table.columns)), rule, *rows)
    return f"**{markdown_text(table.title)}**\n\n" + "\n".join(
        f"| {' | '.join(r)} |" for r in lines
    )


def _listed(texts: list[str]) -> str:
    # A label such as "1. first" would otherwise open a list inside the item.
    items = (re.sub(r"^(\d*)([-+.)] )", r"\1\\\2", markdown_text(text)) for text in texts)
    return "\n".join(f"- {item}" for item in items)


def _markdown_advice(advice: settling.Advice | None) -> list[str]:
    if not advice:
        return []
    return [
        markdown_text(advice.sentence),
        f"    {one_line(advice.command)}" if advice.command else "",
    ]


def markdown_section(
    section: Section, level: int = 2, plot_folder: str = "", with_advice: bool = True
) -> str:
    def image(plot: Plot) -> str:
        return f"![{markdown_text(plot.caption)}]({plot_folder}{plot.path.name})"

    blocks = [
        f"{'#' * level} {markdown_text(section.title)}",
        _listed(section.conclusion),
        *(image(plot) for plot in section.plots if plot.leads),
        *map(markdown_table, tables.verdicts(section.study)),
        _listed(section.notes),
        *_markdown_advice(section.advice if with_advice else None),
        *(image(plot) for plot in section.plots if not plot.leads),
        *map(markdown_table, tables.further(section.study)),
        _listed([f"{topic}: {text}" for topic, text in section.conditions.items()]),
    ]
    return "\n\n".join(filter(None, blocks))


def markdown_methods(sections: list[Section], level: int = 1) -> str:
    blocks = [f"{'#' * level} Methods"]
    for section in sections:
        blocks += [f"{'#' * (level + 1)} {markdown_text(section.title)}"] if sections[1:] else []
        blocks += map(markdown_text, section.methods)
    return "\n\n".join(blocks)


def markdown_footprint(footprint: Footprint) -> str:
    """With front matter as a model card has it, so that the Hub's tools read the file as it is."""
    blocks = [
        "# Footprint",
        markdown_text(footprints.sentence(footprint)),
        markdown_table(footprints.by_purpose(footprint)),
        markdown_table(footprints.by_hardware(footprint)),
        "## Boundary and method",
        *map(markdown_text, footprints.method(footprint)),
        "## Not counted",
        _listed(footprints.not_counted(footprint)),
        "## For a model card",
    ]
    if not (emissions := footprints.co2_eq_emissions(footprint)):
        return "\n\n".join([*blocks, "No run has a figure for CO2, so there is no block."]) + "\n"
    metadata = yaml.safe_dump({"co2_eq_emissions": emissions}, sort_keys=False, allow_unicode=True)
    advice = (
        "Copy `co2_eq_emissions` from the top of this file into the card's front matter. "
        "Its `emissions` are in grams, and are those of the whole study."
    )
    return "\n\n".join([f"---\n{metadata}---", *blocks, advice]) + "\n"


def markdown(report: Report) -> str:
    blocks = ["# Energy report", *map(markdown_text, report.opening)]
    blocks += map(markdown_section, report.sections)
    if whole := report.footprint:
        blocks += ["## Footprint", markdown_text(footprints.sentence(whole, report.joules))]
        blocks.append(markdown_table(footprints.by_purpose(whole, report.joules)))
    blocks += [markdown_methods(report.sections, level=2), *map(markdown_text, report.notes)]
    return "\n\n".join(blocks) + "\n"


def html(report: Report) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(report=report, tables=tables, footprints=footprints)
