"""Write `settings.md` from the config classes. `make docs` runs this, and a test fails if the page is out of date."""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import yaml
from typing_extensions import is_typeddict

from rllib_evo.algorithms.idapt.sections import DYNAMICS, with_preset
from rllib_evo.algorithms.stock.config import StockConfig
from rllib_evo.config.base import Config
from rllib_evo.config.rllib_keys import LEFT_TO_RLLIB
from rllib_evo.registry import ALGORITHMS

PAGE = Path(__file__).with_name("settings.md")
FAMILIES = {
    "Policy search": ["AES-RL", "CEM-RL", "ERL", "(1+1)-ES", "ACEM-RL", "P-CEM-RL", "TD3", "BaselineSAC"],
    "ES and ARS": ["ES", "ARS"],
    "Social dilemmas": ["SocialBaseline", "MOA", "SCM", "A3C"],
}
"""Algorithms that share a table. Any other has its own."""
INTRODUCTION = """# Settings

<!-- Written by `make docs` from the config classes. Change those, not this page. -->

Each key works in a config dict, in an experiment file, in `--set` and in `training(...)`. A dot goes into a dict.
[Configuration](configuration.md) covers `env`, keys that are not listed, and results. Besides the older names below,
`model` stands for `model_config`, and the settings of MOA and SCM may stand in `model.custom_model_config`."""
_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_WORDS = {int: "int", float: "number", str: "text", bool: "bool", NoneType: "`null`", type: "class", Any: "any"}
_WORDS |= {dict: "dict", list: "list", tuple: "list", Callable: "function"}


class Setting(NamedTuple):
    key: str
    takes: str
    meaning: str
    default: str
    older_names: list[str]


@cache
def docstrings(owner: type) -> dict[str, str]:
    """Return the text below each annotated attribute, which Python itself drops."""
    found: dict[str, str] = {}
    for base in getattr(owner, "__orig_bases__", ()) if is_typeddict(owner) else owner.__bases__[::-1]:
        if base.__module__.startswith("rllib_evo"):
            found |= docstrings(base)
    for attribute, below in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
        if isinstance(attribute, ast.AnnAssign) and isinstance(below, ast.Expr):
            found[attribute.target.id] = " ".join(below.value.value.split())
    return found


def takes(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        limits = [limit for field in parts[1:] for limit in getattr(field, "metadata", ())]
        bounds = {name[0]: (name, getattr(each, name)) for each in limits for name in _SIGNS if hasattr(each, name)}
        limited = " and ".join(f"{_SIGNS[name]} {bound:,}" for name, bound in bounds.values())
        return re.sub("≥ (.*) and ≤", r"\1 to", f"{takes(parts[0])} {limited}".strip())
    if origin in (Union, UnionType):
        return ", ".join(map(takes, parts))
    return ", ".join(map(written, parts)) if origin is Literal else _WORDS[origin or hint]


def written(value: Any) -> str:
    """As in an experiment file."""
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}".replace("e-0", "e-").replace("e+0", "e")
    return f"`{yaml.safe_dump([value], default_flow_style=True, width=200).strip()[1:-1]}`"


def settings_of(config: type[Config]) -> Iterator[Setting]:
    def setting(key: str, owner: type, hint: Any, default: Any) -> Setting:
        last = key.rpartition(".")[2]
        nested = (f"model.{last}", f"custom_model_config.{last}")
        older = [old for old, current in config.aliases.items() if current == key and old not in nested]
        return Setting(key, takes(hint), docstrings(owner)[last], written(default), older)

    hints = get_type_hints(config, include_extras=True)
    for name in config.declared():
        if is_typeddict(section := hints[name]):
            for key, hint in get_type_hints(section, include_extras=True).items():
                yield setting(f"{name}.{key}", section, hint, getattr(config, name)[key])
        else:
            yield setting(name, config, hints[name], getattr(config, name))


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def among(some: Sequence[str], names: Sequence[str]) -> str:
    others = [name for name in names if name not in some]
    return f"All but {', '.join(others)}" if len(others) < len(some) - 1 else ", ".join(some)


def by_algorithm(values: dict[str, str]) -> str:
    """The commonest value comes first, and then the others, each with the algorithms that have it."""
    holders = defaultdict(list)
    for name, value in values.items():
        holders[value].append(name)
    (usual, _), *rest = sorted(holders.items(), key=lambda item: -len(item[1]))
    return "; ".join([usual, *(f"{', '.join(names)}: {value}" for value, names in rest)])


def older_names(by_name: dict[str, list[str]]) -> str:
    holders = defaultdict(list)
    for old in dict.fromkeys(old for names in by_name.values() for old in names):
        owners = [name for name, names in by_name.items() if old in names]
        holders["" if len(owners) == len(by_name) else f"{among(owners, list(by_name))}: "].append(old)
    return "; ".join(owners + code(names) for owners, names in sorted(holders.items()))


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    shown = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line[index] for index in shown)} |" for line in lines)


def settings_table(names: Sequence[str], *, shared: bool) -> str:
    found: dict[str, dict[tuple[str, str], dict[str, Setting]]] = defaultdict(lambda: defaultdict(dict))
    for name in names:
        for each in settings_of(ALGORITHMS[name].config_class):
            if (each.key in Config.declared()) == shared:
                found[each.key][each.takes, each.meaning][name] = each
    rows = [
        [
            code([key]),
            among(list(owners), names) if len(owners) < len(names) else "",
            by_algorithm({name: each.default for name, each in owners.items()}),
            meaning,
            kind,
            older_names({name: each.older_names for name, each in owners.items()}),
        ]
        for key, variants in found.items()
        for (kind, meaning), owners in variants.items()
    ]
    return table(["Key", "Only for", "Default", "Meaning", "Takes", "Older names"], rows)


def presets_table() -> str:
    cases = [("stable", False), ("original", False), ("original", True)]
    presets = [with_preset(DYNAMICS | {"preset": name}, "as the policy's", pixels=pixels) for name, pixels in cases]
    rows = [[code([key]), *(written(each[key]) for each in presets)] for key in DYNAMICS if DYNAMICS[key] is None]
    return table(["Under `dynamics`", "`stable`", "`original`", "`original`, for pixels"], rows)


def search_spaces_table() -> str:
    def space(config: Any) -> str:
        parts = [(key, kind, values) for key, each in config.search_space.items() for kind, values in each.items()]
        spans = [(key, kind, values if isinstance(values, list) else [values]) for key, kind, values in parts]
        return "; ".join(f"`{key}` {kind} {' to '.join(map(written, values))}" for key, kind, values in spans)

    holders = defaultdict(list)
    for name, algorithm in ALGORITHMS.items():
        holders[space(algorithm.config_class)].append(name)
    holders[space(StockConfig)].append("RLlib's own")
    return table(["Algorithm", "Settings"], [[", ".join(names), text] for text, names in holders.items()])


def page() -> str:
    alone = {name: [name] for name in ALGORITHMS if not any(name in names for names in FAMILIES.values())}
    parts = [INTRODUCTION, "## All algorithms", settings_table(list(ALGORITHMS), shared=True)]
    parts.append(f"These keep the meaning that they have in RLlib: {code(sorted(LEFT_TO_RLLIB))}.")
    for title, names in (FAMILIES | alone).items():
        parts += [f"## {title}", settings_table(names, shared=False), *[presets_table()] * (title == "IDAPT")]
    parts += ["## PBT's default search spaces", "An exponential is given by its mean.", search_spaces_table()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
