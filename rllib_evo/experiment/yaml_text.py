"""Reading YAML, and so JSON, the way people type it."""

import re
from typing import Any

import yaml

from rllib_evo.settings import ConfigError


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would silently keep the last of two equal keys."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 and 2e5 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse(content: bytes | str, origin: str) -> Any:
    """Return the document in `content`. An error names `origin` and the line."""
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem).replace("character '\\t' that cannot start any token", "a tab; use spaces")
        raise ConfigError(f"{origin}{line}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{origin} is not UTF-8 text: {error.reason} at position {error.position}.") from None
