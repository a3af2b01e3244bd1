"""Energy, time, memory and carbon, without torch. `meter` puts the `readers` on one clock."""

from e2am.energy.joint import JointMeter
from e2am.energy.meter import Meter
from e2am.energy.process import describe_machine
from e2am.energy.settings import EnergySettings
from e2am.energy.usage import JOULES_PER_KWH, Usage

__all__ = ["JOULES_PER_KWH", "EnergySettings", "JointMeter", "Meter", "Usage", "describe_machine"]
