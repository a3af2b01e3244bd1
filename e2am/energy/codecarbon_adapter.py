"""All that e2am takes from CodeCarbon, most of which is not its public interface.

Its tracker only chooses the CPU's meter, and is never started: a running tracker swallows errors,
reads every GPU, and serves stale figures to readings under 50 ms apart. Importing it is slow, so
each function does that for itself.
"""

import logging
from functools import cache
from typing import Any

from e2am.energy.usage import JOULES_PER_KWH

_COUNTERS = {"intel_rapl": "rapl", "windows_emi": "emi", "intel_power_gadget": "power_gadget"}


def _silence() -> None:
    """At each use, since the user's own logging set-up may have switched it on again."""
    logging.getLogger("codecarbon").disabled = True


class CpuMeter:
    def __init__(self, hardware: Any) -> None:
        self._hardware, mode = hardware, getattr(hardware, "_mode", "")
        self.counter_name, self.follows_load = _COUNTERS.get(mode), mode == "cpu_load"
        self.cumulative = mode in ("intel_rapl", "windows_emi")

    def start(self) -> None:
        self._hardware.start()

    def joules_in(self, seconds: float) -> float:
        """Since the last call, which was `seconds` ago."""
        _, energy = self._hardware.measure_power_and_energy(last_duration=seconds)
        return energy.kWh * JOULES_PER_KWH

    def package_joules(self) -> dict[str, float | None]:
        """RAPL's packages in the last reading. None where CodeCarbon put a zero for a fault."""
        if self.counter_name != "rapl":
            return {}
        return {
            file.path: None if file.sample_skipped else file.energy_delta.kWh * JOULES_PER_KWH
            for file in self._hardware._intel_interface._rapl_files
        }


def detect_cpu() -> CpuMeter:
    _silence()
    from codecarbon import OfflineEmissionsTracker
    from codecarbon.core.resource_tracker import ResourceTracker

    # Each argument shuts out a .codecarbon.config file or a CODECARBON_* variable.
    tracker = OfflineEmissionsTracker(
        tracking_mode="process",
        output_methods=[],
        output_dir=".",
        emissions_endpoint=None,
        electricitymaps_api_token="",
        use_national_grid_eso_api=False,
        live_output_file=None,
        allow_multiple_runs=True,
        force_cpu_power=None,
        force_mode_cpu_load=False,
        force_mode_constant=False,
        rapl_include_dram=False,
        rapl_prefer_psys=False,
        log_level="critical",
    )
    tracker._hardware = []
    tracker._conf["cpu_physical_count"] = 1  # Only for its estimate, which is not used.
    ResourceTracker(tracker).set_CPU_tracking()
    return CpuMeter(tracker._hardware[0])


def cpu_name() -> str | None:
    """The first call takes a second, mostly asleep, and CodeCarbon remembers the answer."""
    _silence()
    from codecarbon.core.util import detect_cpu_model

    return detect_cpu_model()


def tdp_watts() -> float | None:
    """Of one chip, if CodeCarbon's table has it."""
    name = cpu_name()
    return _look_up_tdp(name) if name else None


@cache
def _look_up_tdp(name: str) -> float | None:
    from codecarbon.core.cpu import TDP

    # Its constructor would put a guess from the Slurm job's size in place of a missing entry.
    return TDP.__new__(TDP)._get_cpu_power_from_registry(name)


def ram_watts(total_gib: float) -> float:
    """The size is given, since CodeCarbon would take a Slurm job's memory for the machine's."""
    _silence()
    from codecarbon.external.ram import RAM

    return RAM()._calculate_ram_power(total_gib)


@cache
def country_name(code: str) -> str:
    _silence()
    from codecarbon.input import DataSource

    return DataSource().get_global_energy_mix_data().get(code, {}).get("country_name", code)


@cache
def intensity_g_per_kwh(country: str | None, region: str | None) -> float:
    """The world's average without a country. Raises ValueError where CodeCarbon would guess."""
    _silence()
    from codecarbon.core.emissions import Emissions
    from codecarbon.core.units import Energy
    from codecarbon.external.geography import GeoMetadata
    from codecarbon.input import DataSource

    tables = DataSource()
    if country is None:
        if region is not None:
            raise ValueError("a region needs its country too")
        return float(tables.get_carbon_intensity_per_source_data()["world_average"])
    if country.upper() not in tables.get_global_energy_mix_data():
        raise ValueError(f"unknown country '{country}'; use a three-letter ISO code such as DEU")

    def look_up(area: str | None) -> float:
        place = GeoMetadata(country_iso_code=country.upper(), region=area)
        return 1000 * Emissions(tables).get_private_infra_emissions(Energy(kWh=1.0), place)

    national = look_up(None)
    if region is None:
        return national
    regional = look_up(region)
    # CodeCarbon answers an unknown region with the country's figure.
    if regional == national:
        raise ValueError(
            f"no figure for region '{region}' of {country}; leave the region out, "
            "or give carbon_intensity_g_per_kwh"
        )
    return regional
