"""What a meter counts, and what its joules mean in carbon."""

import math
from dataclasses import dataclass
from typing import Literal

from e2am.energy.codecarbon_adapter import intensity_g_per_kwh

SCOPES = {"all": ("gpu", "cpu", "ram"), "gpu": ("gpu",), "host": ("cpu", "ram")}


@dataclass
class EnergySettings:
    scope: Literal["all", "gpu", "host"] = "all"
    country: str | None = None
    region: str | None = None
    carbon_intensity_g_per_kwh: float | None = None
    pue: float = 1.0

    def __post_init__(self) -> None:
        if self.scope not in SCOPES:
            raise ValueError(f"scope should be one of {', '.join(SCOPES)}")
        if not 1 <= self.pue < math.inf:
            raise ValueError(f"pue should be 1 or more, not {self.pue}")
        if not 0 <= self.intensity() < math.inf:
            raise ValueError("carbon_intensity_g_per_kwh should be 0 or more")

    def intensity(self) -> float:
        if self.carbon_intensity_g_per_kwh is not None:
            return self.carbon_intensity_g_per_kwh
        return intensity_g_per_kwh(self.country, self.region)
