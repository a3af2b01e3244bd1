"""Which GPUs a user's code works on. Torch is imported only if they name or import it."""

import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any

from e2am.common.errors import UserError
from e2am.energy import describe_machine
from e2am.energy.gpu_use import CardActivity, holds_device, likely_used
from e2am.energy.readers import apple, gpu
from e2am.results.command_gpus import UNKNOWN_GPU, with_gpus


def _devices() -> Any:
    from e2am.training import device

    return device


class GpuTracker:
    """Those that are named; for `auto` and `cuda`, each one that turns out to be used.

    With `follows_work`, that goes for any device: a trainer on the CPU may start work on a card.
    """

    def __init__(self, wanted: Any, follows_work: bool = False) -> None:
        listed = wanted if isinstance(wanted, list | tuple | range) else [wanted]
        settings = [f"cuda:{item}" if isinstance(item, int) else str(item) for item in listed]
        if not settings:
            raise UserError("the list of devices is empty.")
        self.follows_work = follows_work or settings in (["auto"], ["cuda"])
        # Torch's devices, by the names that a meter takes.
        self._torchs: dict[str | None, Any] = {}
        self._default: list[str | None] = []
        self._used: set[str | None] = set()
        # From the cards' activity, while none is known to be used. None if it cannot be told.
        self._likely: list[str] | None = []
        self._is_named = self._is_settled = self._misses_a_card = False
        # A GPU that no library answers for has been opened.
        self.has_unmetered = False
        self.peak_vram_mb: float | None = None
        self._had_torch = "torch" in sys.modules or settings not in (["auto"], ["cpu"])
        if self._had_torch:
            self._torchs = self._by_name([_devices().resolve(text) for text in settings])
            self._default = list(self._torchs)
            if settings != ["cpu"]:
                self._find_torchs_cards()
        lists_cards = self.follows_work and not self._torchs
        cards = gpu.cards() if lists_cards else []
        self.card_names = {card.uuid: card.name for card in cards}
        self._visible = gpu.visible(cards) | set(filter(None, self._torchs))
        self._unmetered_devices = gpu.unmetered_devices(cards) if lists_cards else set()
        # Nothing tells which process uses an Apple GPU, and at rest it draws next to nothing.
        if lists_cards and settings == ["auto"] and apple.is_this_machine():
            self.card_names[apple.GPU] = f"{describe_machine()['cpu']} GPU"
            self._used.add(apple.GPU)
        self.names = [*self._torchs, *self.card_names]

    @staticmethod
    def _by_name(devices: list[Any]) -> dict[str | None, Any]:
        return {name: device for device in devices for name in _devices().metered(device)[0]}

    def _find_torchs_cards(self) -> None:
        if self.follows_work:
            self._torchs = self._by_name(_devices().cuda_devices()) or self._torchs

    @property
    def in_use(self) -> list[str | None]:
        known = [name for name in self.names if name in self._used]
        return known or [*(self._likely or self._default)]

    def settle(self) -> None:
        """The work is over. Until then, a card that is in doubt may yet turn out to be known."""
        self._is_settled = True

    @property
    def is_incomplete(self) -> bool:
        """Whether a GPU that is not in `in_use` may have been used."""
        is_in_doubt = self._misses_a_card if self._used else self._likely is None
        return self._is_settled and (self.has_unmetered or (is_in_doubt and not self._is_named))

    @property
    def leaves_out_work(self) -> bool:
        """Whether a card has worked beside those that the user named."""
        return self._is_settled and self._is_named and self._misses_a_card

    def _devices_in_use(self) -> list[Any]:
        return [self._torchs[name] for name in self.in_use if name in self._torchs]

    def count(self, cards: Iterable[str]) -> None:
        """These as well, by their UUIDs, whether or not work is seen on them."""
        for card in cards:
            self._used.add(card)
            self._is_named = True

    def start(self) -> None:
        if self._torchs:
            _devices().reset_peak_vram(*self._torchs.values())

    def watch(
        self, family: Set[int], with_family: Set[str], activity: Mapping[str, CardActivity]
    ) -> None:
        """`with_family` are the cards on which the driver sees one of the run's processes."""
        if self._is_settled:
            return
        if self.card_names and not self._torchs and torch_has_begun_on_cuda():
            self._find_torchs_cards()
        peaks = {name: _devices().peak_vram_mb(device) for name, device in self._torchs.items()}
        if self.follows_work:
            self._used |= {name for name, peak in peaks.items() if peak} | with_family
            self._likely = likely_used(activity, self._visible)
            counted = {card.counter for name, card in activity.items() if name in self._used}
            # Opening a card is no work: torch opens some that it never works on.
            self._misses_a_card = any(
                card.woke and not card.has_strangers and card.counter not in counted
                for card in (activity[name] for name in self._visible)
            )
            self.has_unmetered |= holds_device(family, self._unmetered_devices)
        for name in self.in_use:  # Kept here, since the user's code may reset torch's.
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
        names = names or [self.card_names[name] for name in self.in_use if name]
        if self.is_incomplete and not names:
            names = [UNKNOWN_GPU]
        if self._had_torch or devices:
            hardware = _devices().describe(devices[0] if devices else _devices().resolve("cpu"))
        else:
            hardware = {"device": "cpu", **describe_machine()}
        if names and not devices:
            hardware["device"] = "mps" if apple.GPU in self.in_use else "cuda"
        return with_gpus(hardware, names)


def torch_has_begun_on_cuda() -> bool:
    """Safe while another thread is still importing torch."""
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    return bool(is_initialized and is_initialized())
