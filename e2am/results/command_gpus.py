"""Bills the commands of a comparison for the same cards, whether each works on them or not."""

from collections.abc import Iterable
from typing import Any

from e2am.energy import JOULES_PER_KWH
from e2am.energy.meter import NO_GPU
from e2am.energy.readers import UNAVAILABLE
from e2am.energy.usage import sum_known
from e2am.results.record import START_UP, WORK, GpuReading, Record

UNKNOWN_GPU = "unknown GPU"


def with_gpus(hardware: dict[str, Any], names: list[str]) -> dict[str, Any]:
    if len(names) > 1:
        return hardware | {"gpu": " + ".join(sorted(set(names))), "gpus": len(names)}
    return hardware | {"gpu": names[0]} if names else hardware


def count_for_all(records: Iterable[Record]) -> list[Record]:
    """Where the commands differ in their cards, each gets all that any used. Gives the changed."""
    known = [record for record in records if record.finished and _knows_its_gpus(record)]
    known = [record for record in known if not _met_a_stranger(record, known)]
    counted = [[gpu for gpu in record.energy.gpus if gpu.counted] for record in known]
    if len({tuple(sorted(gpu.name for gpu in gpus)) for gpus in counted}) < 2:
        return []
    used = {gpu.counter for gpus in counted for gpu in gpus}
    return [record for record in known if _count(record, used)]


def _met_a_stranger(record: Record, records: list[Record]) -> bool:
    """Work on a card in only the odd one of a command's runs was someone else's."""

    def used_a_card(run: Record) -> bool:
        return any(gpu.counted for gpu in run.energy.gpus)

    repeats = [used_a_card(run) for run in records if run.variant_name == record.variant_name]
    return used_a_card(record) and 2 * sum(repeats) <= len(repeats)


def _knows_its_gpus(record: Record) -> bool:
    is_unavailable = record.energy.methods.get("gpu") == UNAVAILABLE
    return bool(record.energy.gpus) and not (is_unavailable and record.hardware.get("gpu"))


def _count(record: Record, used: set[str | None]) -> bool:
    energy, totals = record.energy, record.totals
    gpus = [gpu for gpu in energy.gpus if gpu.counter in used]
    # A run on another machine, or on another of a node's cards, has no reading of them.
    if {gpu.counter for gpu in gpus} != used or all(gpu.counted for gpu in gpus):
        return False
    for gpu in gpus:
        gpu.counted = True
    host = [part for part in energy.source.split("+") if not part.startswith("gpu:")]
    energy.source = "+".join([*dict.fromkeys(f"gpu:{gpu.method}" for gpu in gpus), *host])
    energy.warnings = [text for text in energy.warnings if text != NO_GPU]
    record.hardware = with_gpus(record.hardware | {"device": "cuda"}, [gpu.name for gpu in gpus])
    # A card's dies have one counter.
    on_gpus = list({gpu.counter: gpu.energy_j for gpu in gpus}.values())
    on_host = [totals.cpu_energy_j, totals.ram_energy_j] if host else []
    totals.gpu_energy_j, joules = sum_known(on_gpus), sum_known(on_gpus + on_host)
    totals.total_energy_j = joules and joules * energy.pue
    totals.total_energy_kwh = kwh = joules and joules * energy.pue / JOULES_PER_KWH
    totals.total_co2_kg = kwh and kwh * (energy.carbon_intensity_g_per_kwh or 0) / 1000
    if record.phases:
        _count_in_phases(record, gpus, with_host=bool(host))
    return True


def _count_in_phases(record: Record, gpus: list[GpuReading], with_host: bool) -> None:
    whole = record.totals.gpu_energy_j
    start_up = sum_known(list({gpu.counter: gpu.start_up_energy_j for gpu in gpus}.values()))
    work = None if whole is None or start_up is None else whole - start_up
    for phase, on_gpus in ((record.phases[START_UP], start_up), (record.phases[WORK], work)):
        on_host = [phase["cpu_energy_j"], phase["ram_energy_j"]] if with_host else []
        joules = sum_known([on_gpus, *on_host])
        phase["gpu_energy_j"], phase["energy_j"] = on_gpus, joules and joules * record.energy.pue
