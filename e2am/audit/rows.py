"""Reading a grid's cells, and sorting its rows into sheets and variants."""

import re
from collections import defaultdict
from itertools import pairwise

from e2am.audit import columns, names, numbers
from e2am.audit.formats import Line
from e2am.audit.grid import Grid
from e2am.audit.sheet import Amount, Row, RowGroup, Sheet
from e2am.common.errors import UserError
from e2am.common.units import listed_places
from e2am.results import codecarbon_rows, emissions

_TOTALS = r"(?i)(grand )?totals?:?|sum|mean|average"
_LABELS = ("model", "dataset", "group", "condition")
# A cell that is a word or a label such as 4-bit, and no measurement.
_WORD = r"(?i)(?!\W*\d)|[\d.]+[- ]?(bits?|shot|b|k)$"


def _amount(cell: str, heading: str, meaning: columns.Meaning, mark: str | None) -> Amount:
    number = numbers.duration(cell) if meaning.role == "time" else None
    number = number or numbers.parse(cell, mark)
    scales = columns.NUMBERS[meaning.role][1]
    if number.unit and number.unit not in scales:
        raise ValueError("has a unit that this column cannot have")
    stated = scales[number.unit] if number.unit else meaning.scale
    if number.unit and not stated:
        raise ValueError("could be in milli or mega; write mJ, MJ, mWh or MWh")
    scale = stated or 1
    spread = number.spread and number.spread * scale
    certain = bool(stated) and not meaning.partial
    return Amount(heading, number.value * scale, number.rounding * scale, spread, certain, stated)


def _setting(cell: str, mark: str | None) -> str:
    """So that 0,001 and 1e-3 are one learning rate."""
    try:
        number = numbers.parse(cell, mark)
    except ValueError:
        return cell
    return cell if number.unit else f"{number.value:.12g}"


def _has_words(grid: Grid, column: int) -> bool:
    cells = [cell for _, row in grid.rows for cell in row[column : column + 1] if cell]
    return bool(cells) and all(re.match(_WORD, cell) for cell in cells)


def _name_column(grid: Grid, meanings: dict[int, columns.Meaning], notes: list[str]) -> int:
    by_role = defaultdict(list)
    for column, meaning in meanings.items():
        by_role[meaning.role].append(column)
    if naming := by_role["variant"]:
        words = {i: columns.normalise(grid.headings[i]).partition("_")[0] for i in naming}
        return min(naming, key=lambda i: columns.NAMING.index(words[i]))
    if by_role["model"]:
        return by_role["model"][0]
    if 0 in meanings and meanings[0].role in columns.NUMBERS:
        texts = [i for i in range(len(grid.headings)) if i not in meanings and _has_words(grid, i)]
        if len(texts) != 1:
            raise UserError("it has no column of names; --column HEADING=variant names one")
        notes.append(f"Rows are named by '{grid.headings[texts[0]]}', the only column of text")
        return texts[0]
    notes.append("Rows are named by their first cell")
    return 0


def _body(
    grid: Grid, name_column: int, numeric: list[int], notes: list[str]
) -> tuple[list[Line], list[str]]:
    """The rows of figures, without remarks and totals; and the title of each one's section."""
    width, body, sections, section = len(grid.headings), [], list[str](), ""
    short = []
    named = {c[name_column] for _, c in grid.rows if c[name_column:] and len(set(c) - {""}) > 1}
    for place, cells in grid.rows:
        filled = [cell for cell in cells if cell]
        is_remark = len(filled) < 2 or (len(set(filled)) < 2 and not numbers.is_number(filled[0]))
        if is_remark or re.match(r"#\D", filled[0]):
            title = "".join(filled[:1]).strip("#* ")
            if title and title not in named:  # Or it is a run that has no figures.
                section = f"{title} ({place})" if title in sections else title
            continue
        name = "".join(cells[name_column : name_column + 1])
        # Beside a variant's name, `sum` may be a task.
        if re.fullmatch(_TOTALS, filled[0]) and (name == filled[0] or numbers.is_empty(name)):
            notes.append(f"The row '{filled[0]}' sums up the others, and is left out")
            continue
        if any(cells[width:]):
            raise UserError(f"{place} has {len(cells)} cells, but there are {width} headings")
        if any(grid.headings[len(cells) :]):
            short.append(place)
        cells = (cells + [""] * width)[:width]
        if cells[name_column]:
            body.append((place, cells))
            sections.append(section)
        elif any(cells[column] for column in numeric):
            raise UserError(f"{place} has figures, but no {grid.headings[name_column] or 'name'}")
    if not body:
        raise UserError("it has headings but no rows")
    if short:
        places = listed_places(short)
        notes.append(f"Short of cells, which are taken to be missing at the end: {places}")
    return body, sections


def _conditions(
    headings: list[str],
    meanings: dict[int, columns.Meaning],
    read: list[tuple[Row, list[str]]],
    notes: list[str],
) -> list[int]:
    """The columns of text that tell apart rows which would otherwise pass for repeats."""
    alike = defaultdict(list)
    for row, cells in read:
        identity = (row.texts.get(role) for role in ("variant", "model", "dataset", "group"))
        alike[(*identity, *row.settings.items())].append(cells)
    has_seeds = len({row.texts.get("seed") for row, _ in read}) > 1
    conditions = []
    for column, heading in enumerate(headings):
        # A second column of models or data sets is as good as unknown.
        role = meanings[column].role if column in meanings else None
        if role and role not in _LABELS:
            continue
        values = [cells[column] for _, cells in read if not numbers.is_empty(cells[column])]
        is_text = 2 * sum(bool(re.match(_WORD, value)) for value in values) >= len(values) > 0
        differs = any(len({cells[column] for cells in same}) > 1 for same in alike.values())
        names_runs = has_seeds and len(set(values)) == len(read)
        incidental = names_runs or re.fullmatch(columns.INCIDENTAL, columns.normalise(heading))
        if role == "condition":
            conditions.append(column)
        elif is_text and differs and not incidental:
            conditions.append(column)
            notes.append(
                f"Rows that differ in '{heading}' are audited apart; "
                f"--column '{heading}=other' pools them"
            )
    return conditions


def _sections_apart(rows: list[Row], sections: list[str], notes: list[str]) -> bool:
    """A name that comes again shows that sections are conditions, and not kinds of method."""
    identities = [tuple(map(row.texts.get, ("variant", "model", "dataset"))) for row in rows]
    apart = len(set(zip(identities, sections, strict=True))) > len(set(identities))
    if len(set(sections)) > 1:
        titles = ", ".join(f"'{title[:40]}'" for title in dict.fromkeys(sections) if title)[:300]
        treatment = "audited apart" if apart else "compared as one table"
        notes.append(f"Lines without figures ({titles}) open sections, which are {treatment}")
    return apart


def _variants(rows: list[Row], notes: list[str]) -> list[RowGroup]:
    """Rows are repeats only if they have the same settings too."""
    by_name: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        name = row.texts["variant"]
        by_name[row.texts.get("group") or names.series(name), name].append(row)
    techniques, stacks = names.techniques([name for _, name in by_name])
    if stacks:
        notes.append(f"{' and '.join(stacks)}: taken to have each technique that the others name")
    variants = []
    for ((series, name), same), used in zip(by_name.items(), techniques, strict=True):
        headings = dict.fromkeys(heading for row in same for heading in row.settings)
        varying = [h for h in headings if len({row.settings.get(h) for row in same}) > 1]
        by_settings = defaultdict(list)
        for row in same:
            pairs = (f"{h}={row.settings[h]}" for h in varying if h in row.settings)
            by_settings[", ".join(pairs)].append(row)
        for stated, repeats in by_settings.items():
            label = f"{name} ({stated})" if stated else name
            variants.append(RowGroup(label, series, used, repeats, varying))
    if any(len({row.texts.get("seed") for row in v.rows}) < len(v.rows) for v in variants):
        notes.append(
            "Rows with the same name and settings are taken as repeats; "
            "--column 'HEADING=condition' parts them"
        )
    return variants


def _of_codecarbon(grid: Grid) -> Grid:
    """It appends a run's totals so far at each flush, so only a run's last row counts."""
    heading = "", list(map(columns.normalise, grid.headings))
    written = codecarbon_rows.read([heading, *grid.rows])
    rows = list({row.reading_of or number: row for number, row in enumerate(written)}.values())
    rows = [row for row in rows if any(map(row.text, columns.CODECARBON))]
    optional = ("cpu_model", "gpu_model", "pue", "condition")
    kept = [*columns.CODECARBON, *(h for h in optional if any(row.text(h) for row in rows))]
    lines = []
    for row, name in zip(rows, codecarbon_rows.variant_names(rows), strict=True):
        cells = row.cells | {"project_name": name}
        study = emissions.study_of(row.text("experiment_id"))
        lines.append((row.place, [*(cells.get(heading, "") for heading in kept), study]))
    headings = [*(columns.CODECARBON.get(heading, heading) for heading in kept), "dataset"]
    return Grid(headings, lines, grid.title, grid.decimal)


def _read_row(grid: Grid, line: Line, meanings: dict[int, columns.Meaning], marks: dict) -> Row:
    row, (place, cells) = Row({}, {}, {}), line
    for column, meaning in meanings.items():
        heading, cell = grid.headings[column], cells[column]
        if numbers.is_empty(cell) and meaning.role != "variant":
            continue
        if meaning.role == "setting":
            # As a number, this is a score and not a type.
            if not (columns.normalise(heading) == "precision" and numbers.is_number(cell)):
                row.settings[heading] = _setting(cell, marks[column])
        elif meaning.role not in columns.NUMBERS:
            row.texts[meaning.role] = cell
        elif cell.startswith("#") or not re.search(r"\d", re.sub(columns.FOOTNOTE, "", cell)):
            row.unread.append(f"{heading} is '{cell[:40]}'")
        else:
            try:
                amount = _amount(cell, heading, meaning, marks[column])
            except ValueError as error:
                raise UserError(f"{place}, {heading}: '{cell[:40]}' {error}") from None
            row.amounts.setdefault(meaning.role, []).append(amount)
    return row


def _notes_on_columns(
    grid: Grid, meanings: dict[int, columns.Meaning], rows: list[Row]
) -> list[str]:
    notes = []
    for column, meaning in meanings.items():
        heading = grid.headings[column]
        if meaning.partial:
            notes.append(f"'{heading}' stands in for the total {meaning.role}")
        amounts = (a for row in rows for a in row.amounts.get(meaning.role, []))
        scales = {a.scale for a in amounts if a.heading == heading and a.value}
        if None in scales and meaning.role in columns.USUAL_UNITS:
            flag = f"--column '{heading}={meaning.role} ({columns.USUAL_UNITS[meaning.role]})'"
            if len(scales) > 1:
                raise UserError(f"only some cells of '{heading}' have a unit; see {flag}")
            if not meaning.partial:
                notes.append(
                    f"'{heading}' has no certain unit, so only its ratios count; see {flag}"
                )
    return notes


def sheets(grid: Grid, decimal: str | None = None) -> list[Sheet]:
    from_codecarbon = set(columns.CODECARBON) <= set(map(columns.normalise, grid.headings))
    grid = _of_codecarbon(grid) if from_codecarbon else grid
    meanings, notes = columns.meanings(grid.headings), list[str]()
    numeric = [i for i, meaning in meanings.items() if meaning.role in columns.NUMBERS]
    if not numeric:
        listed = ", ".join(grid.headings)[:300]
        raise UserError(
            f"found no heading of figures, such as energy_j, among: {listed}. "
            "--column 'HEADING=energy (J)' names one"
        )
    name_column = _name_column(grid, meanings, notes)
    meanings = {i: meaning for i, meaning in meanings.items() if meaning.role != "variant"}
    meanings[name_column] = columns.Meaning("variant")
    body, sections = _body(grid, name_column, numeric, notes)
    proven = {i: numbers.decimal_marks(cells[i] for _, cells in body) for i in meanings}
    overall = set().union(*(proven[i] for i in numeric))
    marks = {
        i: decimal or grid.decimal or next((min(m) for m in (marks, overall) if len(m) == 1), None)
        for i, marks in proven.items()
    }
    # Merged cells are empty below. Labels that are not understood stand left of the names.
    merged = [i for i, meaning in meanings.items() if meaning.role in _LABELS]
    merged += [i for i in range(name_column) if i not in meanings]
    for (_, above), (_, cells) in pairwise([] if from_codecarbon else body):
        for i in merged:
            cells[i] = cells[i] or above[i]
    rows = [_read_row(grid, line, meanings, marks) for line in body]
    read = [(row, cells) for row, (_, cells) in zip(rows, body, strict=True)]
    conditions = _conditions(grid.headings, meanings, read, notes)
    apart = _sections_apart(rows, sections, notes)
    grouped = defaultdict(list)
    for (row, cells), section in zip(read, sections, strict=True):
        labels = [row.texts.get("dataset"), section if apart else None]
        labels += (f"{grid.headings[i]}={cells[i]}" for i in conditions)
        dataset = ", ".join(filter(None, labels)) or None
        grouped[row.texts.get("model"), dataset].append((row, cells))
    notes += _notes_on_columns(grid, meanings, rows)
    made = []
    for (model, dataset), members in grouped.items():
        by_column = zip(grid.headings, *(cells for _, cells in members), strict=True)
        empty = [h for h, *cells in by_column if h and all(map(numbers.is_empty, cells))]
        variants = _variants([row for row, _ in members], notes)
        empty = [] if from_codecarbon else empty
        made.append(Sheet(model, dataset, grid.headings, empty, variants, notes, from_codecarbon))
    return made
