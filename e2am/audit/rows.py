"""A grid as rows in common units, and the variants that they are runs of."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from e2am.audit import columns, numbers
from e2am.audit.grid import Grid
from e2am.common.errors import UserError

# How the usual techniques are spelled in names. Any other word counts as a technique of its own.
_SPELLINGS = {
    "cache": r"(data_)?cach(e|ed|ing)",
    "amp": r"amp|mixed_precision",
    "grad_accum": r"(grad(ient)?_?)?accum(ulation)?",
    "adaptive_lr": r"adaptive_?lr",
    "l1": r"l1(_sparsity)?|sparsity|sparse|prun(e|ed|ing)",
    "eag": r"eag|early_?(exit|stop|stopping)",
}
_FILLER = {"baseline", "base", "vanilla", "fp32", "only", "plus", "with", "and", "custom", "none"}

_NEGATIONS = {"no", "without", "minus"}
_EVERYTHING = {"full", "all"}


@dataclass
class Amount:
    heading: str
    value: float
    rounding: float
    spread: float | None


@dataclass
class Row:
    texts: dict[str, str]
    settings: dict[str, str]
    # A role may have several columns, such as energy in J and in kWh.
    amounts: dict[str, list[Amount]]
    # Cells of figures that hold a remark instead, such as OOM.
    unread: list[str] = field(default_factory=list)

    def get(self, role: str) -> float | None:
        amounts = self.amounts.get(role)
        return min(amounts, key=lambda amount: amount.rounding).value if amounts else None


@dataclass
class Variant:
    name: str
    group: str
    techniques: frozenset[str]
    rows: list[Row] = field(default_factory=list)

    def values(self, role: str) -> list[float]:
        return [value for row in self.rows if (value := row.get(role)) is not None]

    def mean(self, role: str) -> float | None:
        return fmean(values) if (values := self.values(role)) else None

    def energy_spread(self) -> float | None:
        """The SD that a single row of means states."""
        energy = self.rows[0].amounts.get("energy")
        return self.rows[0].get("energy_sd") or (energy[0].spread if energy else None)

    def setting(self, heading: str) -> list[str]:
        return sorted({row.settings[heading] for row in self.rows if heading in row.settings})


@dataclass
class Sheet:
    """The rows of one model on one data set."""

    model: str | None
    dataset: str | None
    headings: list[str]
    empty_headings: list[str]
    variants: list[Variant]


def _amount(cell: str, heading: str, meaning: columns.Meaning, mark: str | None) -> Amount:
    number = numbers.parse(cell, mark)
    scales = columns.NUMBERS[meaning.role][1]
    if number.unit and number.unit not in scales:
        raise ValueError("has a unit that this column cannot have")
    scale = scales[number.unit] if number.unit else meaning.scale or 1
    spread = number.spread and number.spread * scale
    return Amount(heading, number.value * scale, number.rounding * scale, spread)


def _setting(cell: str, mark: str | None) -> str:
    """So that 0,001 and 1e-3 are one learning rate."""
    try:
        number = numbers.parse(cell, mark)
    except ValueError:
        return cell
    return cell if number.unit else f"{number.value:.12g}"


def _body(grid: Grid, variant_column: int, numeric: list[int]) -> list[tuple[int, list[str]]]:
    """The rows of figures, without notes and totals."""
    width, body = len(grid.headings), []
    for line, cells in grid.rows:
        filled = [cell for cell in cells if cell]
        if len(filled) < 2 or re.fullmatch(
            r"(?i)(grand )?totals?:?|sum|mean|average|#.*", filled[0]
        ):
            continue
        if any(cells[width:]):
            raise UserError(f"line {line} has {len(cells)} cells, but there are {width} headings")
        cells = (cells + [""] * width)[:width]
        if cells[variant_column]:
            body.append((line, cells))
        elif any(cells[column] for column in numeric):
            raise UserError(f"line {line} has figures, but no {grid.headings[variant_column]}")
    if not body:
        raise UserError("it has headings but no rows")
    return body


def _techniques(name: str) -> frozenset[str]:
    """One that the name says is absent comes with a leading minus sign."""
    rest = columns.normalise(re.sub(r"(?i)w/o| - ?", " without ", name))
    rest = re.sub(r"^(?!l1_)[a-z]\d{1,2}_|_s(eed)?_?\d+$|full_precision", "", rest)
    for technique, spelling in _SPELLINGS.items():
        rest = re.sub(rf"(?<![^_])({spelling})(?![^_])", f" {technique} ", rest)
    words, sign = set(), ""
    for part in rest.split():
        for word in [part] if part in _SPELLINGS else filter(None, part.split("_")):
            if word not in _FILLER | _NEGATIONS:
                words.add(sign + word)
            sign = "-" if word in _NEGATIONS else ""
    return frozenset(words)


def _variants(rows: list[Row]) -> list[Variant]:
    by_name: dict[tuple[str, str], Variant] = {}
    for row in rows:
        name, group = row.texts["variant"], row.texts.get("group", "")
        # M3 and C3 are of two series, also where no column says so.
        series = group or "".join(re.findall(r"^([A-Za-z])\d+[\W_]", name))
        by_name.setdefault((series, name), Variant(name, series, _techniques(name))).rows.append(
            row
        )
    variants = list(by_name.values())
    plain = (v.techniques for v in variants if not v.techniques & _EVERYTHING)
    absent = {word[1:] for v in variants for word in v.techniques if word[0] == "-"}
    named = absent | {word for words in plain for word in words if word[0] != "-"}
    for variant in variants:
        words = (named if variant.techniques & _EVERYTHING else None) or variant.techniques
        variant.techniques = frozenset(
            word for word in words if word[0] != "-" and f"-{word}" not in variant.techniques
        )
    return variants


def sheets(grid: Grid, decimal: str | None = None) -> list[Sheet]:
    meanings = columns.meanings(grid.headings)
    numeric = [i for i, meaning in meanings.items() if meaning.role in columns.NUMBERS]
    naming = [i for i, meaning in meanings.items() if meaning.role == "variant"]
    if not naming or not numeric:
        missing = "figures, such as energy_j" if naming else "names, such as variant_name"
        raise UserError(f"it has no column of {missing}; its headings: {', '.join(grid.headings)}")
    variant_column = min(
        naming,
        key=lambda i: columns.NAMING.index(columns.normalise(grid.headings[i]).partition("_")[0]),
    )
    body = _body(grid, variant_column, numeric)
    proven = {i: numbers.decimal_marks(cells[i] for _, cells in body) for i in meanings}
    overall = set().union(*(proven[i] for i in numeric))
    marks = {
        i: decimal or grid.decimal or next((min(m) for m in (own, overall) if len(m) == 1), None)
        for i, own in proven.items()
    }
    grouped = defaultdict(list)
    above = [""] * len(grid.headings)
    for line, cells in body:
        for i, meaning in meanings.items():
            if meaning.role in ("model", "dataset", "group"):  # Merged cells are empty below.
                cells[i] = above[i] = cells[i] or above[i]
        row = Row({}, {}, {})
        for i, meaning in meanings.items():
            heading, cell = grid.headings[i], cells[i]
            if numbers.is_empty(cell) and i != variant_column:
                continue
            if meaning.role == "setting":
                row.settings[heading] = _setting(cell, marks[i])
            elif i in numeric and not re.search(r"\d", cell):
                row.unread.append(f"{heading} is '{cell[:40]}'")
            elif i in numeric:
                try:
                    amount = _amount(cell, heading, meaning, marks[i])
                except ValueError as error:
                    raise UserError(f"line {line}, {heading}: '{cell[:40]}' {error}") from None
                row.amounts.setdefault(meaning.role, []).append(amount)
            elif meaning.role != "variant" or i == variant_column:
                row.texts[meaning.role] = cell
        title = next((t for start, t in reversed(grid.titles.items()) if start < line), None)
        grouped[row.texts.get("model"), row.texts.get("dataset") or title].append((row, cells))
    return [
        Sheet(
            model,
            dataset,
            grid.headings,
            [
                h
                for i, h in enumerate(grid.headings)
                if h and all(numbers.is_empty(c[i]) for _, c in members)
            ],
            _variants([row for row, _ in members]),
        )
        for (model, dataset), members in grouped.items()
    ]
