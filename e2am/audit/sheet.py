"""What the rules examine: a table's rows in common units, by variant."""

from dataclasses import dataclass, field
from statistics import fmean


@dataclass
class Amount:
    heading: str
    value: float
    rounding: float
    spread: float | None
    # Its unit is stated, and it is the whole and not a part.
    certain: bool
    # None if neither the cell nor its heading has a unit.
    scale: float | None


@dataclass
class Row:
    texts: dict[str, str]
    settings: dict[str, str]
    # A role may have several columns, such as energy in J and in kWh.
    amounts: dict[str, list[Amount]]
    # Cells of figures that hold a remark instead, such as OOM.
    unread: list[str] = field(default_factory=list)

    def get(self, role: str) -> float | None:
        amounts = self.amounts.get(role)
        return min(amounts, key=lambda a: (not a.certain, a.rounding)).value if amounts else None

    def certain(self, role: str) -> float | None:
        return self.get(role) if any(a.certain for a in self.amounts.get(role, [])) else None


@dataclass
class RowGroup:
    """The rows that are repeats of one variant."""

    name: str
    group: str
    techniques: frozenset[str]
    rows: list[Row]
    # The settings in which it differs from other rows of the same name.
    split_by: list[str]

    def values(self, role: str) -> list[float]:
        return [value for row in self.rows if (value := row.get(role)) is not None]

    def mean(self, role: str) -> float | None:
        return fmean(values) if (values := self.values(role)) else None

    def energy_spread(self) -> float | None:
        """The SD that a single row of means states."""
        energy = self.rows[0].amounts.get("energy")
        stated = self.rows[0].amounts.get("energy_sd")
        if energy and stated and not stated[0].certain:  # It is then in the unit of its means.
            return stated[0].value * (energy[0].scale or 1)
        return self.rows[0].get("energy_sd") or (energy[0].spread if energy else None)

    def setting(self, heading: str) -> str:
        return self.rows[0].settings.get(heading, "none")


@dataclass
class Sheet:
    """The rows of one model on one data set."""

    model: str | None
    # With its section and other conditions, if the table has any.
    dataset: str | None
    headings: list[str]
    empty_headings: list[str]
    variants: list[RowGroup]
    # What had to be taken for granted in reading it.
    assumptions: list[str]
    # A program wrote it, whose units are known.
    sound_units: bool
