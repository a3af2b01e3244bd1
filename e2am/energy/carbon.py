"""Carbon intensity from CodeCarbon's bundled yearly averages."""

from functools import cache

from e2am.energy.host import silence_codecarbon


@cache
def intensity_g_per_kwh(country: str | None, region: str | None) -> float:
    """The world's average without a country. Raises ValueError where CodeCarbon would guess."""
    silence_codecarbon()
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
