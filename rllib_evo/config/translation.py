"""Rewriting a config dict in current names, so that nothing further in meets an old one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from rllib_evo.settings import ConfigError, notify, suggestion

_ABSENT = object()
_renamed: ContextVar[dict[str, str]] = ContextVar("renamed")


@contextmanager
def recording_renames() -> Iterator[dict[str, str]]:
    """Yield a dict that gathers each old name met in the block, with its current one."""
    renamed: dict[str, str] = {}
    token = _renamed.set(renamed)
    try:
        yield renamed
    finally:
        _renamed.reset(token)


def record_rename(old: str, current: str) -> None:
    if old.removeprefix("source_") != current.removesuffix("_"):  # `lambda` and `source_env` are no old names
        _renamed.get({})[old] = current


@dataclass(frozen=True)
class Vocabulary:
    """The keys that a config understands. A key inside a dict is written `outer.inner`."""

    owner: str
    """Whose keys they are, for messages."""
    defaults: dict[str, Any]
    """Every key that has an effect, with its default."""
    aliases: dict[str, str]
    without_effect: dict[str, str] = field(default_factory=dict)
    advice: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """Keys that cannot be changed, with the values that describe what is done anyway."""
    inert: list[dict[str, Any]] = field(default_factory=list)
    """RLlib's other keys at their defaults, as `to_dict` and as attributes hold them."""
    owners_of: Callable[[str], list[str]] = lambda key: []
    """Names the algorithms that have a setting."""

    def translate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return `given` with current names only. Notify of keys without effect; refuse the unknown."""
        # A full `to_dict()` has every name at its default, so there a default yields to another name.
        is_full = self.is_full(given)
        values: dict[str, Any] = {}
        given_as: dict[str, str] = {}
        for key, value in self._leaves(given, is_full=is_full):
            name = self.aliases.get(key, key)
            if name not in self.defaults:
                self._dismiss(key, name, value)
                continue
            if key != name:
                record_rename(key, name)
            if name not in values or (is_full and same(values[name], self.defaults[name])):
                values[name], given_as[name] = value, key
            elif not same(value, values[name]) and not (is_full and same(value, self.defaults[name])):
                raise ConfigError(
                    f"`{given_as[name]}` ({values[name]!r}) and `{key}` ({value!r}) are the same setting. Give one.",
                    given_as[name],
                    key,
                )
        nested: dict[str, Any] = {}
        for name, value in values.items():
            outer, _, inner = name.partition(".")
            nested[outer] = {**nested.get(outer, {}), inner: value} if inner else value
        return nested

    def is_full(self, given: Mapping[str, Any]) -> bool:
        return len(given) > len(self.defaults)

    def _leaves(self, given: Mapping[str, Any], *, is_full: bool) -> Iterator[tuple[str, Any]]:
        sections = {key.partition(".")[0] for key in (*self.defaults, *self.aliases, *self.fixed) if "." in key}
        for key, value in given.items():
            is_inert = any(same(value, form.get(key, _ABSENT)) for form in self.inert)
            if is_inert and (is_full or not (key in self.aliases or self._is_overruled(key, value))):
                continue
            if value is None and (key in sections or isinstance(self.defaults.get(self.aliases.get(key, key)), dict)):
                continue  # a section with nothing under it
            if key not in sections:
                yield str(key), value
            elif not isinstance(value, Mapping):
                raise ConfigError(f"`{key}` cannot be {value!r}: it should be a dict.", key)
            else:
                # In a full copy of RLlib's `model`, only what was changed was asked for.
                stock = next((form[key] for form in self.inert if key in form), None)
                unchanged = stock if stock and stock.keys() <= value.keys() else {}
                for inner, item in value.items():
                    if not same(item, unchanged.get(inner, _ABSENT)):
                        yield f"{key}.{inner}", item

    def _is_overruled(self, key: str, value: Any) -> bool:
        """RLlib's default for a key that has no effect still says what the user expects."""
        return key in self.without_effect and value not in (None, "torch")

    def _dismiss(self, key: str, name: str, value: Any) -> None:
        if name in self.fixed:
            if not any(same(value, accepted) for accepted in self.fixed[name]):
                cause = f"{self.owner} works only as with {self.fixed[name][0]!r}"
                raise ConfigError(
                    f"`{key}` cannot be {value!r}: {cause}. {self.advice.get(name, 'Remove the key.')}", key
                )
            notify(f"`{key}` has no effect: {self.owner} always works so.")
        elif name in self.without_effect:
            notify(f"`{key}` has no effect: {self.without_effect[name]}.")
        elif name in self.advice or any(name in form for form in self.inert):
            owners = self.owners_of(key)
            advice = self.advice.get(name) or (f"It is a setting of {', '.join(owners)}." if owners else "")
            raise ConfigError(f"{self.owner} does not support `{key}`. {advice}".strip(), key)
        else:
            known = [*self.defaults, *(alias for alias, target in self.aliases.items() if target in self.defaults)]
            owners = self.owners_of(key)
            hint = f" It is a setting of {', '.join(owners)}." if owners else ""
            raise ConfigError(f"{self.owner} has no setting `{key}`.{suggestion(key, known)}{hint}", key)


def same(first: Any, second: Any) -> bool:
    """Equality for values that may be anything, whose own `==` may raise or give an array."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    comparable = type(first) is type(second) or isinstance(first, (int, float))
    return first is second or (comparable and (first == second) is True)
