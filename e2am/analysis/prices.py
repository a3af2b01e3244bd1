"""Money, in whatever currency the user's prices are in."""

from dataclasses import dataclass

from e2am.energy import JOULES_PER_KWH


@dataclass
class Money:
    """They are never added, since a machine's rent usually includes its electricity."""

    electricity: float | None
    machine: float | None


@dataclass(frozen=True)
class Prices:
    per_kwh: float | None = None
    hourly: float | None = None

    def charge(self, joules: float | None, seconds: float | None) -> Money | None:
        """None without any price."""
        if self.per_kwh is None and self.hourly is None:
            return None
        return Money(_cost(joules, JOULES_PER_KWH, self.per_kwh), _cost(seconds, 3600, self.hourly))


def _cost(amount: float | None, unit: float, price: float | None) -> float | None:
    return None if amount is None or price is None else amount / unit * price
