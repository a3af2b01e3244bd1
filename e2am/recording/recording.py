"""One run's record, from its start to its end. Nothing else writes a record."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from e2am.energy import JOULES_PER_KWH, Meter, Usage, gpu_state
from e2am.energy.ledger import Ledger
from e2am.energy.usage import highest
from e2am.recording import reported
from e2am.results.record import Energy, Interruption, Record, Span, Status, now
from e2am.results.store import Store

# At most this much of a killed run's work goes unrecorded.
SAVE_EVERY_SEC = 30.0
# The kernel counts in ticks of 10 ms, so a shorter run's load would be noise.
MIN_SEC_FOR_LOAD = 0.5
LOSS_NOT_FINITE = "its loss is not finite."


class Recording:
    """The `ledger` has the run's phases and closes its epochs. A stored run needs none.

    Of several processes, one `writes`. One that may be suspended must not hold the table's lock.
    """

    def __init__(
        self,
        record: Record,
        store: Store,
        ledger: Ledger | None = None,
        *,
        writes: bool = True,
        updates_table: bool = True,
    ) -> None:
        self.record, self.store, self.ledger = record, store, ledger
        self.writes, self._updates_table = writes, updates_table
        # The curve. With None, a stored one stays as it is.
        self.epochs: Sequence[Mapping[str, Any]] | None = None
        # Of the run's work before it resumed.
        self._earlier_energy = Energy()
        self._earlier_gpu_state: gpu_state.GpuState | None = None

    def carry_on(self, interrupted: Record) -> None:
        """Become the rest of an unfinished run."""
        for field in ("run_id", "started_at", "interruptions", "totals", "phases", "inherited"):
            setattr(self.record, field, getattr(interrupted, field))
        self._earlier_energy = interrupted.energy
        self._earlier_gpu_state = self.record.gpu_state = interrupted.gpu_state

    def branch_from(self, finished: Record, kept: dict[str, Usage]) -> None:
        """Become another run that begins with `kept`, some of a finished one's work."""
        self.record.totals = finished.totals
        self.record.phases = {name: asdict(usage) for name, usage in kept.items()}
        self.record.inherited = asdict(sum(kept.values(), Usage()))
        # With the same spans, each run would seem to have been billed for the other's work.
        self._earlier_energy = finished.energy.model_copy(update={"spans": []})
        self._earlier_gpu_state = finished.gpu_state

    def add_interruption(
        self, epochs_kept: int, kept: Usage, restart: Usage, resumed_with: str | None = None
    ) -> None:
        """Call it before the next save: what the stored phases hold beyond `kept` was lost."""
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

    def raise_peaks(self, **peaks: float | None) -> None:
        """A resumed run keeps its earlier peaks."""
        before = vars(self.record.totals)
        self.record.set_totals(**{key: highest([peak, before[key]]) for key, peak in peaks.items()})

    def set_figures(self, figures: Mapping[str, Any], doubts: Sequence[str] = ()) -> bool:
        """What the user's code reported, in place of earlier scores. True if one is not finite."""
        readable, faults = reported.readable(figures)
        lost = [name for name in readable if reported.is_lost(readable[name])]
        totals = dict.fromkeys([*reported.QUALITIES, "final_f1_score"]) | readable
        totals |= dict.fromkeys(lost)
        self.record.set_totals(best_accuracy=totals.pop("accuracy"), **totals)
        self.record.data_warnings = [*faults, *doubts]
        return bool(lost)

    def finish(self, divergence: str | None = None) -> None:
        """The run has its result, or else this reason why it diverged."""
        self.record.finished_at = self.record.finished_at or now()
        self.record.status = "diverged" if divergence else "completed"
        self.record.error = divergence
        self.save()

    def fail(self, status: Status, error: str | None = None) -> None:
        self.record.status, self.record.error = status, error
        self.save()

    def save(self) -> None:
        """It sends nothing to other ranks, so it works after one has died."""
        if ledger := self.ledger:
            self.set_meter(ledger.meter)
            # Until a resume has got going, the stored phases are the only record of the run's work.
            if ledger.total.time_sec:
                self.set_costs(ledger.meter, ledger.total, ledger.phases)
        if self.writes:
            self._write()

    def _write(self) -> None:
        if self.epochs is not None:  # First, so that no finished run lacks its curve.
            self.store.save_epochs(self.record, self.epochs)
        self.store.save(self.record)
        if self._updates_table and self.record.status != "running":
            self.store.rebuild_table(self.record)

    def set_meter(self, meter: Meter) -> None:
        before, earlier = self.record.energy, self._earlier_energy
        self.record.energy = energy = describe_meter(meter)
        energy.warnings = list(dict.fromkeys(earlier.warnings + energy.warnings))
        energy.spans = list(earlier.spans)
        if meter.counters and meter.span:
            (began, ended), group = meter.span, self.record.turn_group
            span = Span(began=began, ended=ended, counters=meter.counters, turn_group=group)
            span.billed_by_share = meter.counters_billed_by_share
            energy.spans.append(span)
        if (first := before.first_source or before.source or meter.source) != meter.source:
            energy.first_source = first
        self._set_gpu_state(meter.gpu_state)

    def _set_gpu_state(self, latest: gpu_state.GpuState | None) -> None:
        parts = list(filter(None, [self._earlier_gpu_state, latest]))
        self.record.gpu_state = gpu_state.across_resumes(parts)

    def set_costs(self, meter: Meter, whole: Usage, phases: Mapping[str, Usage]) -> None:
        record, joules, train = self.record, whole.energy_j, phases.get("train")
        record.phases = {name: asdict(usage) for name, usage in phases.items()}
        record.set_totals(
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
            record.set_totals(other_load_cores=max(whole.other_cpu_time_sec, 0) / whole.time_sec)
        self.raise_peaks(
            peak_ram_mb=meter.peak_ram_mb or None,  # A command may end before it is seen.
            peak_vram_nvml_mb=meter.peak_vram_nvml_mb,
            other_gpu_processes=meter.other_gpu_processes,
        )


def describe_meter(meter: Meter) -> Energy:
    return Energy(
        source=meter.source,
        carbon_intensity_g_per_kwh=meter.settings.intensity(),
        country=meter.settings.country,
        region=meter.settings.region,
        pue=meter.settings.pue,
        warnings=list(meter.warnings),
    )


def amend(store: Store, records: Sequence[Record]) -> None:
    """Write stored records whose names or figures have changed since."""
    for record in records:
        store.save(record)
    if records:
        store.rebuild_table()
