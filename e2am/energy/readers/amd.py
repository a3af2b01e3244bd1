"""AMD GPUs, through the optional `amdsmi` package that comes with ROCm."""

from contextlib import suppress

from e2am.energy.readers import Reader

PREFIX = "amd:"


class AmdGpu(Reader):
    """`name` is the prefix and the card's PCI address. With one card, the prefix is enough."""

    sampled_method = "amdsmi_sampled"

    def __init__(self, name: str) -> None:
        try:
            import amdsmi
        except ImportError:
            raise OSError("an AMD GPU needs the amdsmi package of your ROCm release") from None

        amdsmi.amdsmi_init()
        handles = amdsmi.amdsmi_get_processor_handles()
        cards = {PREFIX + amdsmi.amdsmi_get_gpu_device_bdf(handle): handle for handle in handles}
        matching = [address for address in cards if address.startswith(name)]
        if len(matching) != 1:
            raise OSError(f"cannot tell which of amdsmi's {len(cards)} cards torch uses")
        self._library, self._handle = amdsmi, cards[matching[0]]
        # PCI addresses repeat from one machine to the next.
        self.counter = amdsmi.amdsmi_get_gpu_device_uuid(self._handle)
        self.method = None
        with suppress(amdsmi.AmdSmiException):
            self.joules(0)
            self.method, self.cumulative = "amdsmi_counter", True

    def joules(self, now: float) -> float:
        count = self._library.amdsmi_get_energy_count(self._handle)
        return count["energy_accumulator"] * count["counter_resolution"] / 1e6

    def watts(self) -> float | None:
        power = self._library.amdsmi_get_power_info(self._handle)
        # A card gives one of the two, and text for the other.
        given = (power["current_socket_power"], power["average_socket_power"])
        return next((float(watts) for watts in given if isinstance(watts, int | float)), None)
