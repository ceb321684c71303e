"""Reading YAML, and so JSON, the way people type it."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from rllib_evo.settings import ConfigError

MOST_VALUES = 200_000
"""In a document with its aliases written out."""


_MISTYPED = {
    rb"""[\s-]*(["']?[\w./-]+["']?\s*(:\s*)?)?\xc2\xa0""": "there is a no-break space; type an ordinary one",
    rb"""(\s*|([^"'#]|"[^"]*")*[,{}\[\]\d"el]\s+)//(\s|\w+\s|\w*$)""": "`//` starts no comment here; use `#`",
    rb"""[^"'#]*[{\[][^"'#]*\$\{env:""": "between braces or brackets, `${env:NAME}` needs quotes around it",
}
"""Lines that YAML would read as text, to fail on a later line or not at all."""


class _Loader(yaml.SafeLoader):
    pass


# YAML 1.1 reads 1e-3 and 2e5 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse(content: bytes | str, origin: str) -> Any:
    """Return the document in `content`. An error names `origin` and the line."""
    return parse_with_lines(content, origin)[0]


def parse_with_lines(content: bytes | str, origin: str) -> tuple[Any, dict[tuple[str, ...], int]]:
    """Also return the line of each key, by its path."""
    for number, text in enumerate((content if isinstance(content, bytes) else content.encode()).splitlines(), 1):
        for pattern, cause in _MISTYPED.items():
            if re.match(pattern, text):
                raise ConfigError(f"{origin}, line {number}: {cause}.")
    try:
        loader = _Loader(content)
        if (root := loader.get_single_node()) is None:
            return None, {}
        if _count_values(root, {}) > MOST_VALUES:
            raise ConfigError(f"{origin} has over {MOST_VALUES:,} values when its aliases are written out.")
        return loader.construct_document(root), dict(_key_lines(root, ()))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem).replace("character '\\t' that cannot start any token", "a tab; use spaces")
        raise ConfigError(f"{origin}{line}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{origin} is not UTF-8 text: {error.reason} at position {error.position}.") from None
    except RecursionError:
        raise ConfigError(f"{origin} is nested too deeply, or has an alias inside its own anchor.") from None
    except ConfigError:
        raise
    except ValueError as error:  # such as a date in month 13
        raise ConfigError(f"{origin} has a value that cannot be read: {error}.") from None


def _count_values(node: yaml.Node, counted: dict[int, int]) -> int:
    """Count without writing aliases out, and refuse equal keys: PyYAML would silently keep the last."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in counted:
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children, seen = [child for pair in node.value for child in pair], set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        counted[id(node)] = 1 + sum(_count_values(child, counted) for child in children)
    return counted[id(node)]


def _key_lines(node: yaml.Node, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int]]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield (*path, str(key.value)), key.start_mark.line + 1
            yield from _key_lines(value, (*path, str(key.value)))


def mapping(text: str, flag: str) -> dict[str, Any]:
    if not isinstance(value := parse(text, flag), dict):
        raise ConfigError(f"`{flag}` cannot be {value!r}: it should be a JSON object.")
    return value
