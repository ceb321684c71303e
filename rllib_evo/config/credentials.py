"""Keeping credentials out of whatever is stored, by refusing them where they are given."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rllib_evo.envs.variables import REFERENCE, SHORTEST_SECRET
from rllib_evo.redaction import holds_secret, is_secret_name, secret_variables
from rllib_evo.settings import ConfigError, notify

_SHORTEST_TOKEN = 8


def refuse_literals(settings: Mapping[Any, Any]) -> None:
    """Settings go into every log and checkpoint."""
    for path in _paths_of_secrets(settings, ()):
        name = ".".join(map(str, path))
        if any(str(key).endswith("env_config") for key in path):
            variable = _variable_for(path)
            advice = f'Set the environment variable {variable} to it, and write "${{env:{variable}}}" here.'
        else:
            advice = "Give it in an environment variable: for S3, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        raise ConfigError(f"`{name}` holds credentials, which would be stored with the results. {advice}", name)


def refuse_captured(pickled: bytes, subject: str) -> None:
    """Code from a script is stored whole, with the values of the variables that it uses."""
    for name, value in secret_variables().items():
        if value.encode(errors="surrogateescape") in pickled:
            raise ConfigError(
                f"{subject} holds the value of {name}, which would be stored with the results. "
                f'Read it inside the env, or pass "${{env:{name}}}" in `env_config`.',
                "env",
            )


def moved_to_variables(options: Any, path: tuple[Any, ...] = ()) -> Any:
    """For the settings that release 0.1.0 stored: an env still gets its secrets, but they are not stored again."""
    if type(options) is dict:
        return {key: moved_to_variables(item, (*path, key)) for key, item in options.items()}
    if type(options) in (list, tuple):
        return type(options)(moved_to_variables(item, (*path, index)) for index, item in enumerate(options))
    if not (any(str(key).endswith("env_config") for key in path) and _is_secret(path, options)):
        return options
    path = path[next(index for index, key in enumerate(path) if str(key).endswith("env_config")) :]
    name, stem = ".".join(map(str, path)), f"RLLIB_EVO_{_variable_for(path, whole=True)}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))  # trials may differ in it
    variable = next(each for each in names if os.environ.setdefault(each, str(options)) == str(options))
    notify(f"This run has `{name}` in its files. What it stores from now on needs the variable {variable} instead.")
    return f"${{env:{variable}}}"


def is_secret_or_reference(path: tuple[Any, ...], value: Any) -> bool:
    return any(_paths_of_secrets(value, path)) or REFERENCE.search(repr(value)) is not None


def _paths_of_secrets(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _paths_of_secrets(item, (*path, key))
    elif _is_secret(path, value):
        yield path


def _is_secret(path: tuple[Any, ...], value: Any) -> bool:
    text = os.fsdecode(value) if isinstance(value, bytes) else str(value) if type(value) is int else value
    if not (isinstance(text, str) and text):
        return False
    if holds_secret(text):
        return True
    name = next((key for key in path[::-1] if isinstance(key, str) and is_secret_name(key)), None)
    if name is None or REFERENCE.search(text) or os.path.isfile(os.path.expanduser(text)):  # as `credentials` may be
        return False
    if name.lower().endswith("token"):  # in a game or a language, a token is a short word or a number
        return type(value) is not int and len(text) >= _SHORTEST_TOKEN
    return len(text) >= SHORTEST_SECRET or (name == _name_in(path) and type(value) is not int)


def _name_in(path: tuple[Any, ...]) -> str:
    return next((key for key in path[::-1] if isinstance(key, str) and key not in ("grid_search", "choice")), "")


def _variable_for(path: tuple[Any, ...], *, whole: bool = False) -> str:
    return re.sub(r"\W", "_", "_".join(map(str, path)) if whole else _name_in(path), flags=re.ASCII).upper()
