"""Errors that reach the user as one plain message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""

    exit_code = 2


class Diverged(UserError):
    """The loss stopped being a finite number."""

    exit_code = 1


class JobsFailed(UserError):
    """Some of a sweep's or a comparison's runs failed. The others are stored."""

    exit_code = 1


class OutOfMemory(UserError):
    """The run needs more RAM or VRAM than is free."""


class CannotResume(UserError):
    """A cut run's stored work cannot be used here and now. It is left exactly as it is."""


class Interrupted(UserError):
    """A signal asked the run to stop."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def unknown(kind: str, name: str, options: Iterable[str]) -> UserError:
    """The error for a name that is not among `options`, with the nearest ones suggested."""
    by_folded = {option.lower(): option for option in sorted(options)}
    folded = name.lower()
    near = [option for option in by_folded if option.startswith(folded)][:3]
    near = near or get_close_matches(folded, by_folded, n=3)
    message = f"unknown {kind} '{name}'."
    if near:
        message += f" Did you mean {' or '.join(by_folded[option] for option in near)}?"
    elif 0 < len(by_folded) <= 30:
        message += f" Choose from: {', '.join(by_folded.values())}."
    return UserError(message)


def first_line(error: BaseException) -> str:
    """A library's error, cut to what fits in a plain message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
