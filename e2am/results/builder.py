"""The one place where records are made and filled in, whatever did the training."""

import platform
import re
import uuid
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any

from e2am.common import VERSION
from e2am.energy import JOULES_PER_KWH, Meter, Usage
from e2am.energy.usage import highest
from e2am.results.record import Energy, Evidence, Interruption, Record, Span, Status, Totals, now

# The kernel counts in ticks of 10 ms, so a shorter run's load would be noise.
MIN_SEC_FOR_LOAD = 0.5


class RecordBuilder:
    def __init__(
        self, variant: str, seed: int | None, libraries: dict[str, str] | None = None, **fields: Any
    ) -> None:
        """`fields` are the record's own, and `libraries` their versions."""
        versions = {"e2am": VERSION, "python": platform.python_version(), **(libraries or {})}
        fields.setdefault("versions", versions)
        fields.setdefault("run_id", new_run_id(variant, seed))
        self.record = Record(variant_name=variant, seed=seed, **fields)
        self._earlier = Energy()

    @classmethod
    def reopen(cls, record: Record) -> "RecordBuilder":
        """To change a stored record's figures."""
        builder = cls.__new__(cls)
        builder.record, builder._earlier = record, record.energy
        return builder

    def carry_on(self, interrupted: Record) -> None:
        """Become the rest of an unfinished run."""
        for field in ("run_id", "started_at", "interruptions", "totals", "phases"):
            setattr(self.record, field, getattr(interrupted, field))
        self._earlier = interrupted.energy

    def branch_from(self, finished: Record, kept: dict[str, Usage]) -> None:
        """Become another run that begins with `kept`, some of a finished one's work."""
        self.record.totals = finished.totals
        self.record.phases = {name: asdict(usage) for name, usage in kept.items()}
        # With the same spans, each run would seem to have been billed for the other's work.
        self._earlier = finished.energy.model_copy(update={"spans": []})

    def add_interruption(
        self, epochs_kept: int, kept: Usage, restart: Usage, resumed_with: str | None
    ) -> None:
        """Call it before new costs: what the phases hold beyond `kept` was lost."""
        spent = sum((Usage(**phase) for phase in self.record.phases.values()), Usage())  # type: ignore[arg-type]
        lost = {key: value and max(value, 0) for key, value in asdict(spent - kept).items()}
        interruption = Interruption(
            resumed_from_epoch=epochs_kept,
            lost=lost,
            restart=asdict(restart),
            kept_time_sec=kept.time_sec,
            resumed_with=resumed_with,
        )
        self.record.interruptions.append(interruption)

    def set_meter(self, meter: Meter) -> None:
        spans = list(self._earlier.spans)
        if meter.counters and meter.span:
            (began, ended), group = meter.span, self.record.turn_group
            span = Span(began=began, ended=ended, counters=meter.counters, turn_group=group)
            span.billed_by_share = meter.counters_billed_by_share
            spans.append(span)
        first = self.record.energy.first_source or self.record.energy.source or meter.source
        self.record.energy = Energy(
            source=meter.source,
            first_source=None if first == meter.source else first,
            carbon_intensity_g_per_kwh=meter.settings.intensity(),
            country=meter.settings.country,
            region=meter.settings.region,
            pue=meter.settings.pue,
            warnings=list(dict.fromkeys([*self._earlier.warnings, *meter.warnings])),
            spans=spans,
        )

    def set_costs(self, meter: Meter, whole: Usage, phases: dict[str, Usage]) -> None:
        joules, train = whole.energy_j, phases.get("train")
        self.record.phases = {name: asdict(usage) for name, usage in phases.items()}
        self.set_totals(
            total_energy_j=joules,
            total_energy_kwh=None if joules is None else joules / JOULES_PER_KWH,
            total_time_sec=whole.time_sec,
            total_co2_kg=meter.co2_kg(whole),
            gpu_energy_j=whole.gpu_energy_j,
            cpu_energy_j=whole.cpu_energy_j,
            ram_energy_j=whole.ram_energy_j,
            cpu_time_sec=whole.cpu_time_sec,
            paused_sec=whole.paused_sec,
            train_energy_j=train and train.energy_j,
            train_time_sec=train and train.time_sec,
        )
        if whole.time_sec > MIN_SEC_FOR_LOAD:
            self.set_totals(other_load_cores=max(whole.other_cpu_time_sec, 0) / whole.time_sec)
        self.raise_peaks(
            peak_ram_mb=meter.peak_ram_mb,
            peak_vram_nvml_mb=meter.peak_vram_nvml_mb,
            other_gpu_processes=meter.other_gpu_processes,
        )

    def raise_peaks(self, **peaks: float | None) -> None:
        """A resumed run keeps its earlier peaks."""
        before = vars(self.record.totals)
        self.set_totals(**{key: highest([peak, before[key]]) for key, peak in peaks.items()})

    def set_totals(self, **totals: Any) -> None:
        self.record.totals = Totals(**{**vars(self.record.totals), **totals})

    def set_evidence(self, evidence: dict[str, dict[str, Any]]) -> None:
        self.record.techniques = {name: Evidence(**own) for name, own in evidence.items()}

    def end(self, status: Status, error: str | None = None) -> Record:
        self.record.status, self.record.error = status, error
        if self.record.finished:
            self.record.finished_at = now()
        return self.record


def new_run_id(variant_name: str, seed: int | None) -> str:
    """Readable, safe as a folder name, and unique across machines."""
    stamp = datetime.now(timezone.utc).strftime("%Y%m%d-%H%M%S")
    return f"{stamp}-{run_id_middle(variant_name, seed)}-{uuid.uuid4().hex[:10]}"


def run_id_middle(variant_name: str, seed: int | None) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", variant_name)[:48]
    return f"{name}-s{seed}"


def epoch_costs(steps: Usage | None, whole: Usage) -> dict[str, float | None]:
    """An epoch's training steps, and the whole window up to its end."""
    return {
        "energy_j": steps.energy_j if steps else None,
        "train_time_sec": steps.time_sec if steps else None,
        "cumulative_energy_j": whole.energy_j,
        "cumulative_time_sec": whole.time_sec,
        "cumulative_cpu_time_sec": whole.cpu_time_sec,
    }
