"""A meter's figures, in a record's terms."""

from typing import Any

from e2am.energy import JOULES_PER_KWH, Meter, Usage
from e2am.results.record import Energy, Span


def energy(meter: Meter, earlier: Energy | None = None) -> Energy:
    """`earlier` is that of the same run before it was resumed."""
    spans = list(earlier.spans) if earlier else []
    if meter.counters and meter.span:
        spans.append(Span(began=meter.span[0], ended=meter.span[1], counters=meter.counters))
    return Energy(
        source=meter.source,
        carbon_intensity_g_per_kwh=meter.settings.intensity(),
        pue=meter.settings.pue,
        warnings=list(meter.warnings),
        spans=spans,
    )


def totals(meter: Meter, whole: Usage, train: Usage | None) -> dict[str, Any]:
    joules = whole.energy_j
    return {
        "total_energy_j": joules,
        "total_energy_kwh": None if joules is None else joules / JOULES_PER_KWH,
        "total_time_sec": whole.time_sec,
        "total_co2_kg": meter.co2_kg(whole),
        "gpu_energy_j": whole.gpu_energy_j,
        "cpu_energy_j": whole.cpu_energy_j,
        "ram_energy_j": whole.ram_energy_j,
        "cpu_time_sec": whole.cpu_time_sec,
        "train_energy_j": train and train.energy_j,
        "train_time_sec": train and train.time_sec,
        # The kernel counts in ticks of 10 ms, so a shorter run's load would be noise.
        "other_load_cores": (
            max(whole.other_cpu_time_sec, 0) / whole.time_sec if whole.time_sec > 0.5 else None
        ),
        **peaks(meter),
    }


def epoch_costs(steps: Usage | None, whole: Usage) -> dict[str, float | None]:
    """An epoch's training steps, and the whole window up to its end."""
    return {
        "energy_j": steps.energy_j if steps else None,
        "train_time_sec": steps.time_sec if steps else None,
        "cumulative_energy_j": whole.energy_j,
        "cumulative_time_sec": whole.time_sec,
        "cumulative_cpu_time_sec": whole.cpu_time_sec,
    }


def peaks(meter: Meter) -> dict[str, Any]:
    return {
        "peak_ram_mb": meter.peak_ram_mb,
        "peak_vram_nvml_mb": meter.peak_vram_nvml_mb,
        "other_gpu_processes": meter.other_gpu_processes,
    }
