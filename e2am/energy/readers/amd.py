"""AMD GPUs, through the optional `amdsmi` package that comes with ROCm."""

import re
from collections.abc import Set
from contextlib import redirect_stdout, suppress
from typing import Any

from e2am.energy.readers import Card, GpuSample, Reader, if_readable

PREFIX = "amd:"
# Every ROCm program opens it.
DEVICES = ("/dev/kfd",)
_TWO_DIES = re.compile("MI250|MI200|Aldebaran", re.IGNORECASE)


def _open_library() -> tuple[Any, dict[str, Any]]:
    """With the handle of each GPU, by its name, in the order of their PCI addresses."""
    try:
        with redirect_stdout(None):  # Installed without ROCm, it prints a complaint.
            import amdsmi
    except ImportError:
        raise OSError("an AMD GPU needs the amdsmi package of your ROCm release") from None

    amdsmi.amdsmi_init()
    handles = amdsmi.amdsmi_get_processor_handles()
    by_name = {PREFIX + amdsmi.amdsmi_get_gpu_device_bdf(handle): handle for handle in handles}
    return amdsmi, dict(sorted(by_name.items()))


def _model(library: Any, handle: Any) -> str | None:
    return if_readable(lambda: library.amdsmi_get_gpu_asic_info(handle)["market_name"])


def cards() -> list[Card]:
    """None without amdsmi. Each die is listed, as torch lists them."""
    library, handles = if_readable(_open_library) or (None, {})
    # Torch's addresses have no function number.
    return [
        Card(name.removesuffix(".0"), _model(library, handle) or "AMD GPU")
        for name, handle in handles.items()
    ]


class AmdGpu(Reader):
    """`name` is the prefix and the card's PCI address. With one card, the prefix is enough."""

    sampled_method = "amdsmi_sampled"

    def __init__(self, name: str) -> None:
        self._library, handles = _open_library()
        dies = list(handles.values())
        meters = [self._meter_of(dies, index) for index in range(len(dies))]
        matching = [index for index, address in enumerate(handles) if address.startswith(name)]
        if len({meters[index] for index in matching}) != 1:
            raise OSError(f"cannot tell which of amdsmi's {len(dies)} cards torch uses")
        meter = meters[matching[0]]
        self._die, self._card = dies[matching[0]], dies[meter]
        if self._is_silent(self._card):
            raise OSError("it reports nothing, as an MI250's second die does without its first")
        if meters.count(meter) > 1 or _TWO_DIES.search(_model(self._library, self._die) or ""):
            self.caveat = "the GPU's two dies share one meter, so the energy is the whole card's"
        # PCI addresses repeat from one machine to the next.
        self.counter = self._library.amdsmi_get_gpu_device_uuid(self._card)
        self.method = None
        if if_readable(lambda: self.joules(0)) is not None:
            self.method, self.cumulative, self.loses_when_read = "amdsmi_counter", True, True

    def _meter_of(self, dies: list[Any], index: int) -> int:
        """An MI250's first die reports the whole card, and its second reports nothing."""
        if not index or not self._is_silent(dies[index]) or self._is_silent(dies[index - 1]):
            return index
        model = _model(self._library, dies[index])
        # A job may be shown dies of different cards.
        is_same_board = self._serial(dies[index]) == self._serial(dies[index - 1])
        return index - 1 if is_same_board and (not model or _TWO_DIES.search(model)) else index

    def _serial(self, die: Any) -> str | None:
        return if_readable(lambda: self._library.amdsmi_get_gpu_board_info(die)["product_serial"])

    def _is_silent(self, die: Any) -> bool:
        return not (if_readable(lambda: self._joules(die)) or if_readable(lambda: self._watts(die)))

    def joules(self, now: float) -> float:
        return self._joules(self._card)

    def watts(self) -> float | None:
        return self._watts(self._card)

    def _joules(self, die: Any) -> float:
        count = self._library.amdsmi_get_energy_count(die)
        return count["energy_accumulator"] * count["counter_resolution"] / 1e6

    def _watts(self, die: Any) -> float | None:
        power = self._library.amdsmi_get_power_info(die)
        # A card gives one of the two, and text for the other.
        given = (power["current_socket_power"], power["average_socket_power"])
        return next((float(watts) for watts in given if isinstance(watts, int | float)), None)

    def sample_state(self) -> GpuSample:
        """Without throttling, whose flags differ from chip to chip. What a card lacks is text."""
        library, die = self._library, self._die

        def temperature_c() -> float:
            sensor, metric = library.AmdSmiTemperatureType, library.AmdSmiTemperatureMetric
            return float(library.amdsmi_get_temp_metric(die, sensor.JUNCTION, metric.CURRENT))

        def clock_mhz() -> float:
            return float(library.amdsmi_get_clock_info(die, library.AmdSmiClkType.GFX)["clk"])

        return GpuSample(
            if_readable(lambda: library.amdsmi_get_gpu_activity(die)["gfx_activity"] / 100),
            if_readable(temperature_c) or None,
            if_readable(clock_mhz) or None,
        )

    def watch(self, family: Set[int]) -> None:
        library, die = self._library, self._die
        with suppress(Exception):
            self.memory_mb = float(library.amdsmi_get_gpu_vram_usage(die)["vram_used"])
        with suppress(Exception):
            self.busy_share = library.amdsmi_get_gpu_activity(die)["gfx_activity"] / 100
        with suppress(Exception):  # A process that has started ROCm is listed on every card.
            users = library.amdsmi_get_gpu_process_list(die)
            self.pids = {user["pid"] for user in users if user["memory_usage"]["vram_mem"]}
