"""Find the faults in ablation tables: CSV, TSV, parquet, Markdown, or text from a web page."""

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
    args = parser.parse_args(argv)

    from e2am.audit import audit

    by_table = {name: audit(name, args.decimal) for name in args.tables}
    if args.json:
        named = [
            finding | {"table": name} if len(by_table) > 1 else finding
            for name, findings in by_table.items()
            for finding in findings
        ]
        print(json.dumps({"findings": named}, indent=1))
        return
    for number, (name, findings) in enumerate(by_table.items()):
        if number:
            print()
        _show(name, findings)
