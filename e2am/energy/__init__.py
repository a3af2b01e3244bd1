"""Energy, time, memory and carbon. Imports nothing else of e2am, and works without torch.

`meter` joins the parts: `nvml` (GPU), `host` (CPU and RAM, through CodeCarbon), `process` (CPU
time and memory) and `carbon` (intensity). Each reading is a `usage.Usage`. `joint` adds up the
meters of several processes.
"""

from e2am.energy.joint import JointMeter
from e2am.energy.meter import EnergySettings, Meter
from e2am.energy.process import describe_machine
from e2am.energy.usage import JOULES_PER_KWH, Usage

__all__ = ["JOULES_PER_KWH", "EnergySettings", "JointMeter", "Meter", "Usage", "describe_machine"]
