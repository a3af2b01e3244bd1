"""Finds the faults in anyone's table: `formats` give a `grid`, `rows` a `sheet` for the `rules`."""

from dataclasses import dataclass, field
from typing import Any

from e2am.audit import grid, rows, rules
from e2am.common.errors import UserError

# Rules set each variant against all the others.
MAX_VARIANTS = 1000


@dataclass
class Audit:
    findings: list[dict[str, Any]] = field(default_factory=list)
    # What was taken for granted, and which of the file's tables were passed over.
    assumptions: list[str] = field(default_factory=list)


def audit(name: str, decimal: str | None = None, renamed: dict[str, str] | None = None) -> Audit:
    """`renamed` gives other headings in place of some of the file's."""
    try:
        return _audit(grid.read(name, renamed or {}), decimal, renamed or {})
    except UserError as error:
        raise UserError(f"cannot audit {name}: {error}.") from None


def _audit(grids: list[grid.Grid], decimal: str | None, renamed: dict[str, str]) -> Audit:
    for old, new in renamed.items():
        if not any(new in table.headings for table in grids):
            raise UserError(f"it has no heading '{old}'")
    result, refusals = Audit(), []
    titles = [table.title for table in grids]
    for number, table in enumerate(grids, 1):
        title = table.title if titles.count(table.title) == 1 else None
        title = (title or f"table {number}") if len(grids) > 1 else None
        try:
            sheets = rows.sheets(table, decimal)
        except UserError as error:
            refusals.append(f"{title}: {error}" if title else str(error))
            continue
        for sheet in sheets:
            if len(sheet.variants) > MAX_VARIANTS:
                raise UserError(f"it has more than {MAX_VARIANTS:,} variants of one model")
            place = {"model": sheet.model, "dataset": sheet.dataset or title}
            for rule in rules.RULES:
                for variants, message in rule(sheet):
                    names = list(dict.fromkeys(variant.name for variant in variants))
                    finding = {"rule": rule.__name__, "variants": names, "message": message}
                    result.findings.append(finding | place)
            result.assumptions += sheet.assumptions
    if len(refusals) == len(grids):
        nothing = "found no heading row, such as: variant_name, total_energy_j, accuracy"
        raise UserError("; ".join(refusals[:3]) or nothing)
    passed_over = [f"Not read: {refusal}" for refusal in refusals]
    result.assumptions = [*dict.fromkeys(result.assumptions), *passed_over]
    return result
