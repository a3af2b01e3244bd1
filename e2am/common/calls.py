"""A mistake in a call to the public interface, as an error that says what to write."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from e2am.common.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")


def checked_call(usage: str, advice: str = "") -> Callable[[Callable[P, T]], Callable[P, T]]:
    """For a method. `usage` shows a right call, and `advice` follows an unknown keyword."""

    def decorate(method: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(method)

        @wraps(method)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                mistake = _unknown_keyword(signature, kwargs, advice)
                fallback = f"{str(error).replace('keyword-only ', '')}. Write {usage}."
                raise UserError(f"{usage.partition('(')[0]}(): {mistake or fallback}") from None
            return method(*args, **kwargs)

        return checked

    return decorate


def _unknown_keyword(signature: inspect.Signature, given: dict[str, Any], advice: str) -> str:
    _, *parameters = signature.parameters.values()
    known = [parameter.name for parameter in parameters]
    strays = [name for name in given if name not in known]
    if not strays or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return ""
    guess = "".join(f" Did you mean {name}=?" for name in get_close_matches(strays[0], known, 1))
    cure = advice.replace("NAME", strays[0])
    return f"unknown keyword '{strays[0]}'.{guess} It takes {', '.join(known)}. {cure}".strip()
