"""Find the faults in ablation tables: CSV, .xlsx, parquet, Markdown, HTML, LaTeX or pasted text."""

import json
from typing import Any

from e2am.commands.flags import Parser
from e2am.common.text_table import one_line
from e2am.common.units import counted


def _show(name: str, findings: list[dict[str, Any]]) -> None:
    print(f"{name}: {counted(len(findings), 'finding') if findings else 'no findings'}")
    last = None
    for finding in findings:
        sheet = " on ".join(filter(None, (finding["model"], finding["dataset"])))
        heading = f"{finding['rule']} ({sheet})" if sheet else finding["rule"]
        if heading != last:
            print(f"\n{one_line(last := heading)}")
        names = finding["variants"]
        who = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
        print(one_line(f"  {who}: {finding['message']}." if who else f"  {finding['message']}."))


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
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="HEADING=MEANING",
        help="read a column as another, as in 'Dauer=time (s)' or Setup=variant",
    )
    args = parser.parse_args(argv)

    from e2am.audit import audit, columns

    renamed = dict(text.rpartition("=")[::2] for text in args.column)
    for old, new in renamed.items():
        if not old or not (columns.meaning(new) or new == "other"):
            parser.error(
                f"--column takes HEADING=MEANING, as in 'E=energy (kWh)', not '{old}={new}'"
            )
    audits = {name: audit(name, args.decimal, renamed) for name in args.tables}
    if args.json:
        several = len(audits) > 1
        findings = [
            finding | {"table": name} if several else finding
            for name, result in audits.items()
            for finding in result.findings
        ]
        assumptions = [
            f"{name}: {text}" if several else text
            for name, result in audits.items()
            for text in result.assumptions
        ]
        print(json.dumps({"findings": findings, "assumptions": assumptions}, indent=1))
        return
    for number, (name, result) in enumerate(audits.items()):
        if number:
            print()
        _show(name, result.findings)
        if result.assumptions:
            print("\nassumed", *(f"  {one_line(text)}." for text in result.assumptions), sep="\n")
