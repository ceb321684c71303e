"""`${env:NAME}` in an env's options: the way for a secret to reach the env, and nothing that is stored."""

import copy
import os
import re
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rllib_evo.settings import ConfigError

Result = TypeVar("Result")

REFERENCE = re.compile(r"\$\{env:(\w+)\}")
SHORTEST_SECRET = 6
"""A shorter value would be found in any text by chance."""

from_driver: dict[str, str] = {}
"""In a worker: the driver's values, for the variables that this node lacks."""
_given_out: dict[str, str] = {}


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of options in which each text is changed. An `EnvContext` stays one."""
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update({key: with_texts(item, change) for key, item in value.items()})
        return changed
    if type(value) in (list, tuple):
        return type(value)(with_texts(item, change) for item in value)
    return change(value) if type(value) is str else value


def names_in(options: Mapping[str, Any]) -> set[str]:
    return set(REFERENCE.findall(repr(dict(options))))


def resolved(options: dict[str, Any]) -> dict[str, Any]:
    def value_of(reference: re.Match[str]) -> str:
        if (value := os.environ.get(reference[1], from_driver.get(reference[1]))) is None:
            raise ConfigError(f"Its options have `{reference[0]}`, but the variable {reference[1]} is not set.")
        _given_out[value] = reference[0]
        return value

    return with_texts(options, lambda text: REFERENCE.sub(value_of, text)) if names_in(options) else options


def scrubbed(text: str) -> str:
    """Put each reference back in the place of its value."""
    for value in sorted(_given_out, key=len, reverse=True):
        text = text.replace(value, _given_out[value]) if len(value) >= SHORTEST_SECRET else text
    return text


def without_secrets(error: Exception) -> Exception:
    """Tune stores a trial's errors, and a simulator's may quote the token that it was given."""
    if not _given_out:
        return error
    text = "".join(traceback.format_exception(error))
    if scrubbed(held := text + repr(vars(error))) == held:
        return error
    return RuntimeError(f"The env failed.\n{scrubbed(text).rstrip()}")


def discreetly(function: Callable[..., Result], *args: Any) -> Result:
    """Call an env's code, and keep secrets out of what it raises."""
    try:
        return function(*args)
    except Exception as error:
        failure = without_secrets(error)
    raise failure  # out here, so that it does not hold the original
