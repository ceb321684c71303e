"""The types in which configs declare their settings, and the check of a value against one."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, get_origin, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError


class ConfigError(ValueError):
    """A setting is unknown, has a bad value, or cannot work with another."""

    def __init__(self, message: str, *keys: str) -> None:
        """`keys` are those at fault, by which an experiment file's line is found. The likeliest comes first."""
        super().__init__(message)
        self.keys = keys


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Add a last key to the errors of a block."""
    try:
        yield
    except ConfigError as error:
        error.keys += (key,)
        raise


def keys_at_fault(error: Exception) -> tuple[str, ...]:
    return error.keys if isinstance(error, ConfigError) else ()


class ConfigNotice(UserWarning):
    """A setting was accepted but has no effect."""


def notify(message: str) -> None:
    warnings.warn(message, ConfigNotice, stacklevel=1)


def unused_when(*cases: tuple[object, Iterable[str], str]) -> dict[str, str]:
    """Each case is a condition, some settings and a reason. Return the reason for each that is switched off."""
    return {name: reason for applies, names, reason in cases if applies for name in names}


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Integer = Annotated[int, BeforeValidator(_not_a_flag)]
Count = Annotated[Integer, Field(ge=0)]
PositiveCount = Annotated[Integer, Field(ge=1)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
PositiveFraction = Annotated[Number, Field(gt=0, le=1)]


def declared_settings(config_class: type) -> dict[str, TypeAdapter[Any]]:
    """A config's settings are its annotated class attributes."""
    hints = get_type_hints(config_class, include_extras=True)
    return {name: TypeAdapter(hint) for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def checked(name: str, value: Any, kind: TypeAdapter[Any]) -> Any:
    """Return `value` in its declared type, such as 200000 for 2e5."""
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        raise refusal(error, name) from None


def refusal(error: ValidationError, *path: str) -> ConfigError:
    """Name the first fault, in a value that `path` leads to."""
    faults = error.errors()
    # A place also has the label of each kind in a union, such as `list[int]`.
    places = [[str(part) for part in each["loc"] if "[" not in str(part)] for each in faults]
    causes = [each["msg"] for each, place in zip(faults, places, strict=True) if place == places[0]]
    cause = ", or ".join(each.removeprefix("Value error, ").replace("Input should", "it should") for each in causes)
    name = ".".join([*path, *places[0]])
    return ConfigError(f"`{name}` cannot be {faults[0]['input']!r}: {cause}.", name)


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean ...?" with the nearest known word that is not private, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known if not re.search(r"(^|[./])_", name)}
    nearest = get_close_matches(word.lower(), by_lower_case, 1, cutoff)
    return f" Did you mean `{by_lower_case[nearest[0]]}`?" if nearest else ""
