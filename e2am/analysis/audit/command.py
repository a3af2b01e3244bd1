"""Find the faults in ablation tables: CSV, TSV, parquet, Markdown, or text from a web page."""

import json
from typing import Any

from e2am.errors import UserError
from e2am.flags import Parser
from e2am.text_table import one_line

# Rules set each variant against all the others.
MAX_VARIANTS = 1000


def audit(name: str, decimal: str | None = None) -> list[dict[str, Any]]:
    from e2am.analysis.audit import grid, rows, rules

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


def _show(name: str, findings: list[dict[str, Any]]) -> None:
    print(f"{name}: {len(findings) or 'no'} finding{'s' * (len(findings) != 1)}")
    last = None
    for finding in findings:
        sheet = " on ".join(filter(None, (finding["model"], finding["dataset"])))
        heading = finding["rule"] + f" ({sheet})" * bool(sheet)
        if heading != last:
            print(f"\n{one_line(last := heading)}")
        names = finding["variants"]
        who = ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
        print(one_line(f"  {who}{': ' * bool(who)}{finding['message']}."))


def main(argv: list[str]) -> None:
    parser = Parser("audit", __doc__)
    parser.add_argument(
        "tables", nargs="+", metavar="TABLE", help="a file, or - for standard input"
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, if nothing shows it",
    )
    args = parser.parse_args(argv)
    found = {name: audit(name, args.decimal) for name in args.tables}
    if args.json:
        several = len(found) > 1
        findings = [f | ({"table": n} if several else {}) for n, fs in found.items() for f in fs]
        print(json.dumps({"findings": findings}, indent=1))
        return
    for number, (name, findings) in enumerate(found.items()):
        print(end="\n" * bool(number))
        _show(name, findings)
