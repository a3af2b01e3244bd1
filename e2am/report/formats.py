"""Studies for the terminal, JSON, Markdown and HTML. In each, users' text stays text."""

import base64
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from e2am.analysis.findings import Study
from e2am.analysis.searches import Outcome
from e2am.common.text_table import Table, one_line, print_table, wrapped
from e2am.report import tables

# The plot that comes straight after the conclusion.
_LEADING_PLOT = "savings"


@dataclass
class Report:
    studies: list[Study]
    # What goes before all the studies, and what goes after them.
    opening: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    searches: list[Outcome] = field(default_factory=list)


def as_json(report: Report) -> str:
    statistics = dict.fromkeys(text for study in report.studies for text in study.methods[-1:])
    values = {
        "sets": list(map(asdict, report.studies)),
        "notes": [*statistics, *report.notes],
        "searches": list(map(asdict, report.searches)),
    }
    return json.dumps(values, indent=1)


def print_report(report: Report) -> None:
    for text in report.opening:  # A command must stay on one line.
        print(one_line(text) if text.startswith("e2am ") else wrapped(text))
    for number, study in enumerate(report.studies):
        print(
            "\n" if number or report.opening else "", wrapped(f"== {study.title} =="), "\n", sep=""
        )
        print(*map(wrapped, study.conclusion), sep="\n", end="\n\n")
        for table in tables.of(study):
            print_table(table)
        for note in study.notes:
            print(wrapped(note, "- "))
    for note in report.notes:
        print(wrapped(note))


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
    return "\n".join(f"- {markdown_text(text)}" for text in texts)


def markdown_study(study: Study, plots: dict[str, str], level: int = 2) -> str:
    """`plots` maps each plot's link to its caption."""
    images = {link: f"![{markdown_text(caption)}]({link})" for link, caption in plots.items()}
    blocks = [
        f"{'#' * level} {markdown_text(study.title)}",
        _listed(study.conclusion),
        *(image for link, image in images.items() if _LEADING_PLOT in link),
        *map(markdown_table, tables.of(study)),
        _listed(study.notes),
        *(image for link, image in images.items() if _LEADING_PLOT not in link),
        _listed([f"{topic}: {text}" for topic, text in study.conditions.items()]),
    ]
    return "\n\n".join(filter(None, blocks))


def markdown_methods(studies: list[Study], level: int = 1) -> str:
    blocks = [f"{'#' * level} Methods"]
    for study in studies:
        blocks += [f"{'#' * (level + 1)} {markdown_text(study.title)}"] if studies[1:] else []
        blocks += map(markdown_text, study.methods)
    return "\n\n".join(blocks)


def markdown(report: Report, plots: list[dict[Path, str]]) -> str:
    sections = [
        markdown_study(study, {path.name: caption for path, caption in drawn.items()})
        for study, drawn in zip(report.studies, plots, strict=True)
    ]
    blocks = ["# Energy report", *map(markdown_text, report.opening), *sections]
    blocks += ["## All variants", markdown_table(tables.as_published(report.studies))]
    blocks += [markdown_methods(report.studies, level=2), *map(markdown_text, report.notes)]
    return "\n\n".join(blocks) + "\n"


def html(report: Report, plots: list[dict[Path, str]]) -> str:
    import jinja2

    def embedded(drawn: dict[Path, str], leading: bool) -> dict[str, str]:
        chosen = {
            p: caption for p, caption in drawn.items() if (_LEADING_PLOT in p.name) == leading
        }
        return {caption: base64.b64encode(p.read_bytes()).decode() for p, caption in chosen.items()}

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    sections = [
        {
            "study": study,
            "tables": tables.of(study),
            "leading_plots": embedded(drawn, True),
            "plots": embedded(drawn, False),
        }
        for study, drawn in zip(report.studies, plots, strict=True)
    ]
    published = tables.as_published(report.studies)
    return template.render(report=report, sections=sections, published=published)
