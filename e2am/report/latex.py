"""Tables for a paper. Users' text stays text."""

import re
import unicodedata
from collections.abc import Sequence

from e2am.common.text_table import Table, one_line
from e2am.report import tables
from e2am.report.sections import Section

# Not pylatexenc's table: it leaves |, [ and * as they are, and its macros for letters such as
# þ and Ж stop pdfLaTeX unless the paper loads their font encodings.
_LATEX = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    '"': "''",
}
# With these accents on an ASCII letter, and with these letters, pdfLaTeX needs no further package.
_LATEX_ACCENTS = set("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327")
_LATEX_LETTERS = set("ßæÆøØœŒłŁ°µ…\u2013\u2014\u2018\u2019\u201c\u201d")
MARK = "% From e2am report, which rewrites it."
# The characters that fit one column of a two-column paper, in small type.
_COLUMN_CHARACTERS = 58


def _latex_symbol(symbol: str) -> str:
    accents = set(unicodedata.normalize("NFD", symbol)[1:])
    accented = "À" <= symbol <= "ž" and accents and accents <= _LATEX_ACCENTS
    if symbol in _LATEX or symbol.isascii() or accented or symbol in _LATEX_LETTERS:
        return _LATEX.get(symbol, symbol)
    # XeLaTeX and LuaLaTeX set any symbol. pdfLaTeX would stop at it, and shows its number instead.
    return rf"\ifdefined\Umathcode {symbol}\else(U+{ord(symbol):04X})\fi{{}}"


def escape(text: str) -> str:
    text = "".join(map(_latex_symbol, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"(?<![\w.=-])-(?=\d)", "$-$", text)


def _heading(text: str, turned: bool) -> str:
    if turned:
        return rf"\rotatebox{{90}}{{{escape(text)}}}"
    name, _, unit = text.partition(" (")
    if not unit:
        return escape(name)
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{escape(name)}\\({escape(unit)}\end{{tabular}}"


def _float(table: Table, caption: str, label: str, sideways: bool = False) -> str:
    """It spans both columns if it would be too small in one."""
    widths = [
        max(len(heading.partition(" (")[0]), *(len(row[n]) for row in table.rows)) + 2
        for n, heading in enumerate(table.columns)
    ]
    kind = (
        "sidewaystable*" if sideways else "table*" if sum(widths) > _COLUMN_CHARACTERS else "table"
    )
    rows = [[escape(cell) for cell in row] for row in table.rows]
    for row, column in table.marks:
        rows[row][column] = rf"\textbf{{{rows[row][column]}}}"
    header = [_heading(text, sideways) for text in table.columns]
    header_line, *lines = (" & ".join(row) + r" \\" for row in (header, *rows))
    notes = " ".join(map(escape, table.footnotes()))
    return "\n".join(
        [
            rf"\begin{{{kind}}}{'' if sideways else '[tp]'}\centering\small",
            rf"\caption{{{escape(caption)}}}\label{{tab:{label}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{''.join('l' if text else 'r' for text in table.is_text)}}}",
            *(r"\toprule", header_line, r"\midrule", *lines, r"\bottomrule"),
            r"\end{tabular}\end{adjustbox}",
            *([rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}"] if notes else []),
            rf"\end{{{kind}}}",
            "",
        ]
    )


def _floats(section: Section, prefix: str) -> dict[str, str]:
    study = section.study
    floats: dict[str, str] = {}
    for table in tables.for_study(study):
        label = prefix + (re.sub(r"[^a-z0-9]+", "-", table.name.lower()).strip("-")[:60] or "group")
        if label in floats or label in ("ablation", "footprint", "footprint-hardware"):
            label += f"-{len(floats) + 1}"
        caption = f"{table.title}. {section.title}."
        if any("[" in cell for row in table.rows for cell in row[1:]):
            caption += " Brackets are 95% intervals."
        if study.estimated:
            caption += f" Energy is {'partly ' if study.measured_parts else ''}estimated."
        floats[label] = _float(table, caption, label)
    return floats


def files(
    sections: list[Section], notes: list[str], footprint: Sequence[Table] = ()
) -> dict[str, str]:
    """By path: each table in a separate file, and report.tex with all but the widest."""
    needs = MARK + " Needs \\usepackage{booktabs,adjustbox}.\n"
    made: dict[str, str] = {}
    whole = [needs]
    for number, section in enumerate(sections, 1):
        floats = _floats(section, f"set{number}-" if number > 1 else "")
        made |= {f"tables/{label}.tex": needs + text for label, text in floats.items()}
        paragraphs = [*section.conclusion, *section.notes, *section.methods]
        whole += [*floats.values(), *(escape(text) + "\\par\n" for text in paragraphs)]
    for table in footprint:
        whole.append(_float(table, f"{table.title}.", table.name))
        made[f"tables/{table.name}.tex"] = needs + whole[-1]
    made["report.tex"] = "".join([*whole, *(escape(note) + "\\par\n" for note in notes)])
    if (published := tables.as_published([section.study for section in sections])).rows:
        caption = ". ".join([published.title, *(section.title for section in sections[:3])]) + "."
        sideways = _float(published, caption, "ablation", sideways=True)
        made["tables/ablation.tex"] = needs.replace("}", ",rotating}") + sideways
    return made
