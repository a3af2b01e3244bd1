"""What the Hub answered, when its client raises an error."""

from collections.abc import Iterator
from typing import Any


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def response_of(error: BaseException) -> Any:
    """The Hub's answer behind an error, which the client often wraps in another."""
    responses = (getattr(cause, "response", None) for cause in causes(error))
    return next((response for response in responses if response is not None), None)


def status_of(error: BaseException) -> int | None:
    return getattr(response_of(error), "status_code", None)
