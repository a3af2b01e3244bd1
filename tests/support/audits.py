"""The published table, and ways to write and audit others."""

import csv
import io
from pathlib import Path

from e2am.audit import audit
from tests.support.runs import ROOT

PUBLISHED = ROOT / "results" / "reference" / "published.csv"


HEAD, *BODY = csv.reader(io.StringIO(PUBLISHED.read_text()))


def findings_in(content):
    Path("table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return audit("table").findings


def by_rule(findings, length=2):
    found = {}
    for finding in findings:
        found.setdefault(finding["rule"], []).append(
            [name[:length] for name in finding["variants"]]
        )
    return found


def written(separator=",", cell=str, head=HEAD, body=BODY):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([head, *([cell(c) for c in r] for r in body)])
    return text.getvalue()
