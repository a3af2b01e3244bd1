"""List a folder's runs with their status and progress, or show one run in full."""

import json
import re
import shlex
from typing import Any

from e2am.commands.flags import Parser
from e2am.common import units
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.common.settings import flatten
from e2am.common.text_table import Table, one_line, print_table
from e2am.report.gpu_wording import describe_gpu_state
from e2am.results.commands import repeating
from e2am.results.record import UNSTATED, Record
from e2am.results.store import Store


def _outline(record: Record, store: Store) -> dict[str, Any]:
    epochs = store.epochs(record)
    # A callback's curve may have several points in an epoch.
    done = epochs[-1].get("epochs_done") or len(epochs) if epochs else 0
    return {
        "run_id": record.run_id,
        "variant_name": record.variant_name,
        "model_name": record.model_name,
        "dataset_name": record.dataset_name,
        "seed": record.seed,
        "status": store.status_of(record),
        "control": record.control,
        "error": record.error,
        "epochs_done": int(done),
        "epochs": record.config.get("train", {}).get("epochs"),
        "val_accuracy": epochs[-1].get("val_accuracy") if epochs else None,
        "best_accuracy": record.totals.best_accuracy,
        "total_energy_j": record.totals.total_energy_j,
        "total_time_sec": record.totals.total_time_sec,
        "gpu_state": record.gpu_state.model_dump() if record.gpu_state else None,
    }


def _progress(run: dict[str, Any]) -> str:
    if run["epochs"]:
        return f"{run['epochs_done']}/{run['epochs']}"
    return str(run["epochs_done"] or units.MISSING)  # A command tells no epochs.


def _percent(share: float | None) -> str:
    return units.MISSING if share is None else f"{share:.1%}"


def _gpu_cells(state: dict[str, Any]) -> list[str]:
    forms = {"utilization": "{:.0%}", "temperature_c": "{:.0f} °C", "throttled_share": "{:.0%}"}
    return [
        units.MISSING if state.get(key) is None else form.format(state[key])
        for key, form in forms.items()
    ]


def _show_list(runs: list[dict[str, Any]], title: str) -> None:
    rows = [
        [
            run["run_id"],
            run["status"] + (" (control)" if run["control"] else ""),
            _progress(run),
            _percent(run["val_accuracy"]),
            units.joules(run["total_energy_j"]),
            units.duration(run["total_time_sec"]),
        ]
        for run in runs
    ]
    columns = ["Run", "Status", "Epochs", "Validation", "Energy", "Time"]
    if any(run["gpu_state"] for run in runs):
        columns += ["GPU use", "Heat", "Throttled"]
        for row, run in zip(rows, runs, strict=True):
            row += _gpu_cells(run["gpu_state"] or {})
    print_table(Table(title, columns, rows, ("Status",)))


def _command(record: Record, store: Store) -> str | None:
    commands = repeating([record.model_copy(update={"control": False})])
    if not commands or store.root.resolve() == expand("results").resolve():
        return commands[0] if commands else None
    setting = "--results-dir=" if record.command else "results_dir="
    return f"{commands[0]} {shlex.quote(f'{setting}{store.root}')}"


def _details(record: Record, store: Store) -> dict[str, Any]:
    settings = {key: value for key, value in flatten(record.config).items() if value is not None}
    off = [
        key.removesuffix("enabled")
        for key, on in settings.items()
        if key.endswith(".enabled") and not on
    ]
    if record.command:
        settings |= {"command": record.command.template, **record.command.params}
    return _outline(record, store) | {
        "warnings": record.data_warnings + record.energy.warnings,
        "settings": {
            key: value for key, value in settings.items() if not key.startswith(tuple(off))
        },
        "evidence": {name: evidence.model_dump() for name, evidence in record.techniques.items()},
        "command": _command(record, store),
        "phases": record.phases,
    }


def _show_one(run: dict[str, Any]) -> None:
    cost = f"{units.joules(run['total_energy_j'])} in {units.duration(run['total_time_sec'])}"
    scores = f"{_percent(run['best_accuracy'])} on test data"
    stated = [run[key] for key in ("model_name", "dataset_name") if run[key] != UNSTATED]
    title = f"{run['variant_name']}, seed {run['seed']}"
    progress = f" after {_progress(run)} epochs" if run["epochs"] or run["epochs_done"] else ""
    lines = [
        f"{title}: {' on '.join(stated)}" if stated else title,
        f"{run['status']}{progress}: {scores}, {cost}",
        *filter(None, [run["error"]]),
        *([f"GPU: {describe_gpu_state(run['gpu_state'])}"] if run["gpu_state"] else []),
        *(f"warning: {text}" for text in run["warnings"]),
        *("", "settings", *(f"  {key}: {value}" for key, value in run["settings"].items())),
        *(["", "evidence"] if run["evidence"] else []),
    ]
    for name, evidence in run["evidence"].items():
        lines += [f"  {name}.{key}: {str(value)[:80]}" for key, value in evidence.items()]
    lines += ["", "phases or windows, in total energy"] if run["phases"] else []
    for name, usage in run["phases"].items():
        spent = units.joules(usage.get("energy_j")), units.duration(usage.get("time_sec"))
        lines.append(f"  {name}: {' in '.join(spent)}")
    if run["command"]:
        flag = " --repeat" if run["command"].startswith("e2am compare") else " repeat=true"
        if re.search("until.decided=|--fail-above=", run["command"]):  # These refuse a repeat.
            flag = ""
        is_over = run["status"] in ("completed", "diverged")
        heading = "to go on" if not is_over else "to repeat it" if flag else "it was run by"
        lines += ["", heading, f"  {run['command']}{flag if is_over else ''}"]
        if "YOUR_COPY" in run["command"]:
            lines.append("  YOUR_COPY stands for the data's folder, which records do not keep.")
        elif run["settings"].get("data.name") == "cifar10":
            lines.append("  Add data.root= if you gave it, since records do not keep paths.")
    print(*map(one_line, lines), sep="\n")


def main(argv: list[str]) -> None:
    parser = Parser("runs", __doc__)
    parser.add_argument("folder", nargs="?", default="results", metavar="RESULTS_DIR|RUN_DIR")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(argv)

    folder = expand(args.folder)
    if not folder.exists() and (expand("results/runs") / folder / "run.json").exists():
        folder = expand("results/runs") / folder  # A name as the list gives it.
    if (folder / "run.json").is_file():
        as_typed = folder.parent.name == "runs" and not folder.is_symlink()
        store = Store((folder if as_typed else folder.resolve()).parent.parent)
        record = next((r for r in store.records() if r.run_id == folder.resolve().name), None)
        if record is None:
            raise UserError(f"{folder} is no readable run in the runs/ of a results folder.")
        details = _details(record, store)
        if args.json:
            print(json.dumps(details, indent=1))
        else:
            _show_one(details)
        return
    if not (folder / "runs").is_dir():
        raise UserError(f"{folder} is neither a results folder nor a run's.")
    store = Store(folder)
    runs = [_outline(record, store) for record in store.records()]
    if args.json:
        print(json.dumps({"runs": runs}, indent=1))
    else:
        _show_list(runs, f"{units.counted(len(runs), 'run')} in {folder / 'runs'}")
