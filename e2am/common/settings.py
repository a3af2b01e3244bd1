"""Typed settings: plain dataclasses, checked by pydantic."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from e2am.common.errors import UserError, unknown

T = TypeVar("T")


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


_NUMBER = BeforeValidator(_no_boolean)
Count = Annotated[int, Field(ge=1, lt=2**31), _NUMBER]
Whole = Annotated[int, Field(ge=0, lt=2**63), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), _NUMBER]
Share = Annotated[Positive, Field(le=1)]


class Settings:
    """Base of the settings dataclasses: unknown keys, NaN and infinity are refused."""

    __pydantic_config__ = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


_adapter: Any = cache(TypeAdapter)


def check(kind: type[T], values: Any, prefix: str = "") -> T:
    """`values` as the dataclass `kind`, or a UserError that names the first wrong key."""
    try:
        return _adapter(kind).validate_python(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = prefix + ".".join(map(str, error["loc"]))
        if error["type"] == "unexpected_keyword_argument":
            section: Any = kind
            for part in error["loc"][:-1]:
                section = get_type_hints(section)[str(part)]
            stem = key.removesuffix(str(error["loc"][-1]))
            known = (
                [stem + field.name for field in fields(section)] if is_dataclass(section) else []
            )
            raise unknown("setting", key, known) from None
        if error["type"] == "missing":
            raise UserError(f"{key} is not set.") from None
        reason = error["msg"].removeprefix("Value error, ")
        if isinstance(error["input"], dict) and error["type"] == "value_error":
            raise UserError(f"{key.rstrip('.')}: {reason}.") from None
        raise UserError(f"{key}={error['input']}: {reason[0].lower()}{reason[1:]}.") from None
