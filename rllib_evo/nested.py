"""Configs as trees, in which a grid or a distribution counts as one value."""

from collections.abc import Mapping
from typing import Any

Path = tuple[Any, ...]

DISTRIBUTIONS = ("uniform", "loguniform", "randint", "choice", "exponential")


def is_grid(value: Any) -> bool:
    return isinstance(value, dict) and "grid_search" in value


def is_distribution(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and next(iter(value)) in DISTRIBUTIONS


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and not is_grid(value) and not is_distribution(value)


def leaves(tree: Mapping[Any, Any]) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    for key, value in tree.items():
        inner = leaves(value) if _is_section(value) and value else {(): value}
        found |= {(key, *path): item for path, item in inner.items()}
    return found


def tree_of(values: Mapping[Path, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in values.items():
        for key in reversed(path):
            value = {key: value}
        tree = merged(tree, value)
    return tree


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        result[key] = merged(base[key], value) if _is_section(base.get(key)) and _is_section(value) else value
    return result


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def by_name(tree: Mapping[Any, Any]) -> dict[str, Any]:
    return {dotted(path): value for path, value in leaves(tree).items()}
