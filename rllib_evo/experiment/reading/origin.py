"""Pointing an error at the line of the file that caused it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from rllib_evo.settings import ConfigError


@dataclass(frozen=True)
class Origin:
    file: str | None = None
    lines: dict[str, int] = field(default_factory=dict)
    """Of each key, by its dotted path in the experiment, such as `config.lr`."""

    def with_names(self, renamed: Mapping[str, str]) -> "Origin":
        """Later checks know a setting only by its current name."""
        found = {f"config.{current}": self._line_of(old) for old, current in renamed.items()}
        return replace(self, lines={key: line for key, line in found.items() if line} | self.lines)

    def without(self, names: list[str]) -> "Origin":
        """For values that a flag has replaced."""
        return replace(self, lines={key: line for key, line in self.lines.items() if not _is_within(key, names)})

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add the file to an error, and the line of the first of its keys that the file has."""
        try:
            yield
        except ConfigError as error:
            if self.file is None:
                raise
            line = next(filter(None, map(self._line_of, error.keys)), None)
            raise ConfigError(f"{self.file}{f', line {line}' if line else ''}: {error}") from error.__cause__

    def _line_of(self, name: str) -> int | None:
        """A name may go on into a value, as `fcnet_hiddens.0` does, or lack its first parts."""
        parts = name.split(".")
        for length in range(len(parts), 0, -1):
            tail = "." + ".".join(parts[:length])
            if keys := [key for key in self.lines if f".{key}".endswith(tail)]:
                return self.lines[min(keys, key=len)]
        return self.lines.get(name)


def _is_within(key: str, names: list[str]) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in names)
