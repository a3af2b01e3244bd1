"""What gpu_check.py found, for a bug report. Any step may have failed, or been cut short.

It takes figures and fixed wording from the steps' output, and never a message or a path.
"""

import json
import re
from collections import Counter
from contextlib import suppress

from e2am.common.grouping import grouped
from e2am.common.units import MISSING
from e2am.report.gpu_wording import describe_gpu_state
from e2am.results.store import Store

# A graphed step should take at most this share of stock eager PyTorch's joules.
TARGET_SHARE = 1 / 3
MAX_FAILED_TESTS = 5
_VERSIONS = ("e2am", "python", "torch", "timm", "cuda", "rocm", "driver")


def summary(folder, outcomes):
    def output(name):
        return (folder / f"{name}.out").read_text(errors="replace") if name in outcomes else ""

    lines = doctor_lines(output("doctor"))
    lines += pytest_lines("Graphed against eager weights", output("graph"))
    lines += pytest_lines("Other GPU tests", output("tests"))
    lines += cost_lines(json_lines(output("engine")) + json_lines(output("compile")))
    for name in outcomes:
        lines += study_lines(name, Store(folder / name).records())
    failed = [f"{name} ({step['status']})" for name, step in outcomes.items() if step["status"]]
    passed = f"{len(outcomes) - len(failed)} of {len(outcomes)} steps passed."
    return "\n".join([*lines, f"{passed} Failed: {', '.join(failed)}." if failed else passed])


def json_lines(text):
    """Libraries print too, and the last line may be cut."""
    rows = []
    for line in re.findall(r'(?m)^\{"precision".*', text):
        with suppress(ValueError):
            rows.append(json.loads(line))
    return rows


def shown(value, form):
    return MISSING if value is None else format(value, form)


def doctor_lines(text):
    try:
        doctor = json.loads(text)
    except ValueError:
        return []
    hardware, versions = doctor["hardware"], doctor["versions"]
    lines = [
        f"{hardware['gpu'] or 'No usable GPU'}; {hardware['cpu']}; {hardware['system']}",
        ", ".join(f"{name} {versions[name]}" for name in _VERSIONS if versions.get(name)),
    ]
    for card in (source for source in doctor["sources"] if source["component"] == "gpu"):
        idle, busy = (shown(card[key], ".0f") for key in ("idle_watts", "busy_watts"))
        agreement = {True: "agree", False: "DISAGREE", None: "could not be compared"}
        lost_ms = card["lost_ms_per_reading"]
        loss = "not tested" if lost_ms is None else "loses nothing"
        lines += [
            f"Meter: {card['method']}, idle {idle} W, busy {busy} W; "
            f"counter and power {agreement[card['counter_and_power_agree']]}",
            f"Reading the counter: {f'LOSES {lost_ms:.0f} ms of energy' if lost_ms else loss}",
            f"At full load: {describe_gpu_state(doctor['gpu_state'])}",
        ]
    return lines


def pytest_lines(title, text):
    results = re.findall(r"(?m)^\S+::(test_.+?) (PASSED|FAILED|ERROR|SKIPPED)", text)
    counts = Counter(result.lower() for _, result in results)
    failed = [f"  {name}" for name, result in results if result in ("FAILED", "ERROR")]
    tally = ", ".join(f"{count} {result}" for result, count in counts.items())
    return [f"{title}: {tally}", *failed[:MAX_FAILED_TESTS]] if results else []


def ratio(row, reference, key):
    return row[key] / reference[key] if row.get(key) and reference.get(key) else None


def cost_lines(rows):
    lines = []
    if first := next((row for row in rows if "ms" in row), None):
        lines += [
            f"A step of {first['model']} at batch {first['batch_size']}. "
            "Each × is of stock eager in that precision.",
            f"{'':<24}{'ms':>8}{'×':>6}{'GPU J':>8}{'×':>6}{'use':>6}{'°C':>4}{'MHz':>6} throttled",
        ]
    for precision, same in grouped(rows, lambda row: row["precision"]).items():
        by_way = {row["way"]: row for row in same}
        lines += [cost_line(row, by_way.get("stock eager", {})) for row in same]
        lines.append(f"Target in {precision}: {judge_target(by_way)}")
    return lines


def cost_line(row, stock):
    name = f"{row['precision']:<9}{row['way']:<15}"
    if "ms" not in row:
        return name + (f"FAILED: {row['failed']}" if "failed" in row else row["skipped"])
    state = row["gpu_state"]
    cells = [
        *((row["ms"], ".1f", 8), (ratio(row, stock, "ms"), ".2f", 6)),
        *((row["joules"], ".3f", 8), (ratio(row, stock, "joules"), ".2f", 6)),
        *((state["utilization"], ".0%", 6), (state["temperature_c"], ".0f", 4)),
        *((state["clock_mhz"], ".0f", 6), (state["throttled_share"], ".0%", 10)),
    ]
    return name + "".join(shown(value, form).rjust(width) for value, form, width in cells)


def judge_target(by_way):
    graphed = [row for way, row in by_way.items() if "graphed" in way and row.get("joules")]
    best = min(graphed, key=lambda row: row["joules"], default={})
    limits = {"stock eager": TARGET_SHARE, "torch.compile": 1}
    shares = {way: ratio(best, by_way.get(way, {}), "joules") for way in limits}
    known = {way: share for way, share in shares.items() if share}
    verdict = "met" if len(known) == len(limits) else "not judged"
    if any(share > limits[way] for way, share in known.items()):
        verdict = "MISSED"
    parts = [f"{share:.2f}× {way} (at most {limits[way]:.2f})" for way, share in known.items()]
    return f"{verdict}; {best['way']} takes {' and '.join(parts)}" if parts else verdict


def study_lines(name, records):
    """How far apart the runs' joules are, and the state of the card in the one that began first."""
    runs = sorted((run for run in records if run.has_row), key=lambda run: run.started_at)
    if not runs:
        return []
    joules = [run.totals.gpu_energy_j for run in runs]
    spread = f", {min(joules):.0f} to {max(joules):.0f} GPU J" if all(joules) else ""
    state = runs[0].gpu_state
    first = f"; the first: {describe_gpu_state(vars(state))}" if state else ""
    lines = [f"{name}: {len(runs)} runs{spread}{first}"]
    graphed = [run for run in runs if "cuda_graph" in run.techniques]
    for run in runs if graphed and all(joules) else ():
        way = "graphed" if run in graphed and run.techniques["cuda_graph"].acted else "eager"
        lines.append(f"  {run.variant_name}, {way}: {run.totals.gpu_energy_j:.0f} GPU J")
    return lines
