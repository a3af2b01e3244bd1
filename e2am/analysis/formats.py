"""Studies for the terminal, Markdown, LaTeX and HTML. In each, users' text stays text."""

import base64
import re
import unicodedata
from pathlib import Path

from e2am.analysis import tables
from e2am.analysis.study import Study
from e2am.common.text_table import Table, one_line, print_table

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


def markdown_text(text: str) -> str:
    # An underscore between letters or digits is never emphasis, so names stay readable.
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex_symbol(symbol: str) -> str:
    accents = set(unicodedata.normalize("NFD", symbol)[1:])
    accented = "À" <= symbol <= "ž" and accents and accents <= _LATEX_ACCENTS
    if symbol in _LATEX or symbol.isascii() or accented or symbol in _LATEX_LETTERS:
        return _LATEX.get(symbol, symbol)
    # XeLaTeX and LuaLaTeX set any symbol. pdfLaTeX would stop at it, and shows its number instead.
    return rf"\ifdefined\Umathcode {symbol}\else(U+{ord(symbol):04X})\fi{{}}"


def latex_text(text: str) -> str:
    text = "".join(map(_latex_symbol, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"(?<![\w.=-])-(?=\d)", "$-$", text)


def print_studies(studies: list[Study], notes: list[str]) -> None:
    for study in studies:
        print(f"== {one_line(study.title)} ==\n")
        for table in tables.of(study):
            print_table(table)
        print("".join(f"- {one_line(note)}\n" for note in study.notes))
    for note in notes:
        print(one_line(note))


def markdown_table(table: Table) -> str:
    rule = [":--" if is_text else "--:" for is_text in table.is_text]
    header, *rows = (list(map(markdown_text, row)) for row in (table.columns, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def markdown_study(study: Study, plots: dict[str, str], level: int = 2) -> str:
    """`plots` maps each plot's link to its caption."""
    blocks = [f"{'#' * level} {markdown_text(study.title)}"]
    blocks.append("\n".join(f"- {markdown_text(note)}" for note in study.notes))
    for table in tables.of(study):
        blocks += [f"**{markdown_text(table.title)}**", markdown_table(table)]
    blocks += [f"![{caption}]({link})" for link, caption in plots.items()]
    blocks.append("\n".join(f"- {k}: {markdown_text(v)}" for k, v in study.conditions.items()))
    return "\n\n".join(filter(None, blocks))


def markdown(studies: list[Study], plots: list[dict[Path, str]], notes: list[str]) -> str:
    sections = [
        markdown_study(study, {path.name: caption for path, caption in drawn.items()})
        for study, drawn in zip(studies, plots, strict=True)
    ]
    blocks = ["# Energy report", *sections, "## Method", *map(markdown_text, notes)]
    return "\n\n".join(blocks) + "\n"


def latex(studies: list[Study], notes: list[str]) -> str:
    lines = [r"% Needs \usepackage{booktabs,adjustbox}."]
    for study in studies:
        for table in tables.of(study):
            header, *rows = (
                " & ".join(map(latex_text, row)) + r" \\" for row in (table.columns, *table.rows)
            )
            caption = f"{table.title}. {study.title}."
            if study.estimated:
                caption += " Energy is estimated."
            alignment = "".join("l" if is_text else "r" for is_text in table.is_text)
            lines += [
                r"\begin{table}[htbp]\centering",
                rf"\caption{{{latex_text(caption)}}}",
                r"\begin{adjustbox}{max width=\linewidth}",
                rf"\begin{{tabular}}{{{alignment}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}\end{adjustbox}\end{table}",
            ]
        lines += [latex_text(note) + r"\par" for note in study.notes]
    return "\n".join([*lines, *(latex_text(note) + r"\par" for note in notes), ""])


def html(studies: list[Study], plots: list[dict[Path, str]], notes: list[str]) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    sections = [
        {
            "study": study,
            "tables": tables.of(study),
            "plots": {c: base64.b64encode(path.read_bytes()).decode() for path, c in drawn.items()},
        }
        for study, drawn in zip(studies, plots, strict=True)
    ]
    return template.render(sections=sections, notes=notes)
