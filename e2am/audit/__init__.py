"""Finds the faults in anyone's table: a `grid` of cells becomes `rows`, which `rules` examine."""

from typing import Any

from e2am.audit import grid, rows, rules
from e2am.common.errors import UserError

# Rules set each variant against all the others.
MAX_VARIANTS = 1000


def audit(name: str, decimal: str | None = None) -> list[dict[str, Any]]:
    try:
        sheets = rows.sheets(grid.read(name), decimal)
        if any(len(sheet.variants) > MAX_VARIANTS for sheet in sheets):
            raise UserError(f"it has more than {MAX_VARIANTS:,} variants of one model and data set")
    except UserError as error:
        raise UserError(f"cannot audit {name}: {error}.") from None
    return [
        {
            "rule": rule.__name__,
            "variants": list(dict.fromkeys(variant.name for variant in variants)),
            "message": message,
            "model": sheet.model,
            "dataset": sheet.dataset,
        }
        for sheet in sheets
        for rule in rules.RULES
        for variants, message in rule(sheet)
    ]
