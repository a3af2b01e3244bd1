"""emissions.csv: the completed runs in CodeCarbon's own format, for the tools that read it."""

import csv
import logging
from datetime import datetime
from pathlib import Path
from typing import Any

from e2am.common import files
from e2am.energy import JOULES_PER_KWH
from e2am.energy.codecarbon_adapter import country_name
from e2am.results.record import Record

log = logging.getLogger(__name__)

FILE = "emissions.csv"
COLUMNS = [
    *("timestamp", "project_name", "run_id", "experiment_id", "duration"),
    *("emissions", "emissions_rate", "cpu_power", "gpu_power", "ram_power"),
    *("cpu_energy", "gpu_energy", "ram_energy", "energy_consumed", "water_consumed"),
    *("country_name", "country_iso_code", "region", "cloud_provider", "cloud_region"),
    *("os", "python_version", "codecarbon_version", "cpu_count", "cpu_model"),
    *("gpu_count", "gpu_model", "longitude", "latitude", "ram_total_size", "tracking_mode"),
    *("cpu_utilization_percent", "gpu_utilization_percent", "ram_utilization_percent"),
    *("ram_used_gb", "on_cloud", "pue", "wue"),
]
# Begins the `experiment_id` of e2am's rows, and so tells them from any that CodeCarbon added.
_OURS = "e2am: "


def row(record: Record) -> dict[str, Any]:
    totals, energy, hardware = record.totals, record.energy, record.hardware
    seconds, co2 = totals.total_time_sec, totals.total_co2_kg
    gpus = hardware.get("gpus") or hardware.get("ranks", 1) if hardware.get("gpu") else 0
    place = record.config.get("energy", {})  # Older records have it only there.
    country = str(energy.country or place.get("country") or "").upper()
    values = {
        "timestamp": _without_zone(record.finished_at),
        "project_name": record.variant_name,
        "run_id": record.run_id,
        "experiment_id": f"{_OURS}{record.model_name} on {record.dataset_name}",
        "duration": seconds,
        "emissions": co2,
        "emissions_rate": co2 / seconds if co2 is not None and seconds else None,
        "energy_consumed": totals.total_energy_kwh,
        # CodeCarbon's dashboard fails without these three.
        "country_iso_code": country or "WLD",
        "country_name": country_name(country) if country else "World",
        "on_cloud": "N",
        "region": energy.region or place.get("region"),
        "os": hardware.get("system"),
        "python_version": record.versions.get("python"),
        "codecarbon_version": record.versions.get("codecarbon"),
        "cpu_count": hardware.get("cpu_count"),
        "cpu_model": hardware.get("cpu"),
        "gpu_count": gpus,
        "gpu_model": f"{gpus} x {hardware['gpu']}" if gpus else None,
        "ram_total_size": hardware.get("ram_gib"),
        "tracking_mode": "process",
        "pue": energy.pue,
    }
    # CodeCarbon's parts include the PUE, and add up to its total.
    for part in ("cpu", "gpu", "ram"):
        joules = getattr(totals, f"{part}_energy_j")
        if part in energy.methods and joules is not None and seconds:
            values[f"{part}_energy"] = energy.pue * joules / JOULES_PER_KWH
            values[f"{part}_power"] = energy.pue * joules / seconds
    return values


def study_of(experiment_id: str) -> str:
    """The model and data set of one of e2am's rows. CodeCarbon's own ids say nothing."""
    return experiment_id.removeprefix(_OURS) if experiment_id.startswith(_OURS) else ""


def _without_zone(moment: str | None) -> str | None:
    try:
        return datetime.fromisoformat(moment or "").strftime("%Y-%m-%dT%H:%M:%S")
    except ValueError:
        return None


def write(path: Path, records: list[Record]) -> None:
    """Rows that CodeCarbon itself has added stay. A file in any other form is left alone."""
    theirs = []
    if path.exists() and path.stat().st_size:
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                reader = csv.DictReader(file)
                same_form, rows = reader.fieldnames == COLUMNS, list(reader)
            # Writing a row that does not fit the headings would hide that, or lose its last cells.
            same_form &= not any(None in row or None in row.values() for row in rows)
        except (OSError, ValueError, csv.Error):
            same_form = False
        if not same_form:
            log.warning("%s is in another form, so it is left as it is, without new runs.", path)
            return
        # A negative longitude is a number, and not text to be guarded from spreadsheets.
        added = (cells for cells in rows if not cells["experiment_id"].startswith(_OURS))
        theirs = [{name: files.Verbatim(text) for name, text in cells.items()} for cells in added]
    files.write_csv(path, COLUMNS, [*theirs, *map(row, records)])
