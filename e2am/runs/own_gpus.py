"""Which GPUs someone's own code works on. Torch is imported only if they name or import it."""

import sys
from collections.abc import Iterable, Set
from typing import Any

from e2am.common.errors import UserError
from e2am.energy import describe_machine
from e2am.energy.readers import nvml


def _devices() -> Any:
    from e2am.training import device

    return device


class OwnGpus:
    """Those that are named; for `auto` and `cuda`, each one that turns out to be used."""

    def __init__(self, wanted: Any) -> None:
        listed = wanted if isinstance(wanted, list | tuple | range) else [wanted]
        settings = [f"cuda:{item}" if isinstance(item, int) else str(item) for item in listed]
        if not settings:
            raise UserError("the list of devices is empty.")
        self.follows_work = settings in (["auto"], ["cuda"])
        # Torch's devices, by the names that a meter takes.
        self._torchs: dict[str | None, Any] = {}
        self._default: list[str | None] = []
        self._used: set[str | None] = set()
        self.peak_vram_mb: float | None = None
        self._had_torch = "torch" in sys.modules or settings not in (["auto"], ["cpu"])
        if self._had_torch:
            self._torchs = self._by_name([_devices().resolve(text) for text in settings])
            self._default = list(self._torchs)
            self._find_torchs_cards()
        unknown_to_torch = nvml.cards() if self.follows_work and not self._torchs else []
        self._card_names = {card.uuid: card.name for card in unknown_to_torch}
        self.names = [*self._torchs, *self._card_names]

    @staticmethod
    def _by_name(devices: list[Any]) -> dict[str | None, Any]:
        return {name: device for device in devices for name in _devices().metered(device)[0]}

    def _find_torchs_cards(self) -> None:
        if self.follows_work:
            self._torchs = self._by_name(_devices().cuda_devices()) or self._torchs

    @property
    def in_use(self) -> list[str | None]:
        return [name for name in self.names if name in self._used] or self._default

    def _devices_in_use(self) -> list[Any]:
        return [self._torchs[name] for name in self.in_use if name in self._torchs]

    def count(self, cards: Iterable[str]) -> None:
        """These as well, by their UUIDs, whether or not work is seen on them."""
        self._used.update(cards)

    def start(self) -> None:
        if self._torchs:
            _devices().reset_peak_vram(*self._torchs.values())

    def watch(self, with_our_processes: Set[str | None]) -> None:
        """`with_our_processes` are the cards on which the driver sees this process's family."""
        if self._card_names and not self._torchs and torch_has_begun_on_cuda():
            self._find_torchs_cards()
        peaks = {name: _devices().peak_vram_mb(device) for name, device in self._torchs.items()}
        if self.follows_work:
            self._used |= {name for name, peak in peaks.items() if peak} | with_our_processes
        for name in self.in_use:  # Kept here, since the user's own code may reset torch's.
            if (peak := peaks.get(name)) is not None:
                self.peak_vram_mb = max(peak, self.peak_vram_mb or 0)

    def sync(self) -> None:
        """Not where torch has allocated nothing, since a sync opens a context on the card."""
        for device in list(self._torchs.values()):
            if _devices().peak_vram_mb(device) != 0:
                _devices().metered(device)[1]()

    def versions(self) -> dict[str, str]:
        uses_torch = self._had_torch or self._torchs
        return {"torch": str(sys.modules["torch"].__version__)} if uses_torch else {}

    def describe(self) -> dict[str, Any]:
        devices = self._devices_in_use()
        names = [_devices().describe(device)["gpu"] for device in devices]
        names = names or [self._card_names[name] for name in self.in_use if name]
        if self._had_torch or devices:
            hardware = _devices().describe(devices[0] if devices else _devices().resolve("cpu"))
        else:
            hardware = {"device": "cpu", **describe_machine()}
        if names and not devices:
            hardware |= {"device": "cuda", "gpu": names[0]}
        if len(names) > 1:
            hardware |= {"gpu": " + ".join(sorted(set(names))), "gpus": len(names)}
        return hardware


def torch_has_begun_on_cuda() -> bool:
    """Safe while another thread is still importing torch."""
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    return bool(is_initialized and is_initialized())
