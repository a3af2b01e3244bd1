"""A fault in a callback ends its record, and neither the user's fit nor another rank's."""

import functools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from e2am.training import distributed

T = TypeVar("T")


def guard_hooks(callback_class: type[T]) -> type[T]:
    """Errors in the class's hooks go to its `_fail`. Those in a user's subclass stay the user's."""
    for name, hook in list(vars(callback_class).items()):
        if name.startswith("on_") or name == "setup":
            setattr(callback_class, name, _guarded(hook))
    return callback_class


def _guarded(hook: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(hook)
    def guarded(callback: Any, *args: Any, **kwargs: Any) -> None:
        try:
            hook(callback, *args, **kwargs)
        except Exception as error:
            callback._fail(error)

    return guarded


class _Withdrawal:
    """What a rank sends in place of its next value."""


class FitRanks(distributed.Ranks):
    """The ranks of one fit, any of which may withdraw. They must only `gather`."""

    def __init__(self) -> None:
        super().__init__(**vars(distributed.framework_ranks()))
        self._have_parted = False

    def gather(self, value: T) -> list[T]:
        values = super().gather(value)
        if any(isinstance(other, _Withdrawal) for other in values):
            self.part()
            raise RuntimeError("the callback failed on another rank")
        return values

    def part(self) -> None:
        """No rank will gather again."""
        self._have_parted = True

    def withdraw(self) -> None:
        """In a thread, since the others may need this rank's gradients before they next gather."""
        if self.size > 1 and not self._have_parted:
            self.part()
            threading.Thread(target=self._send_withdrawal).start()

    def _send_withdrawal(self) -> None:
        with suppress(RuntimeError):  # It is what every withdrawal ends in.
            self.gather(_Withdrawal())
