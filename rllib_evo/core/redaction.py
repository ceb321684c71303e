"""Turning values into text for files and logs, without the credentials in them."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.tune.search.sample import Domain

HIDDEN = "REDACTED"
_SECRET_NAME = r"(?:secret|passw(?:or)?d|token|credentials?|(?:api|access|secret|private|wandb)[_-]?key(?:[_-]id)?)"
_SHORTEST_SECRET = 6
_PATTERNS = (
    rf"""({_SECRET_NAME}["'\]]*[ \t]*[:=][ \t]*)(?:(")[^"\n]+(?=")|(')[^'\n]+(?=')|[^\s"',&}}]+)""",
    r"(://)()()[^/\s@:]+:[^\s@]+(?=@)",
    r"()()()\b(?-i:A[KS]IA[A-Z0-9]{16})\b",
    r"(PRIVATE KEY-----\n)()()[\s\S]*?(?=\n.?-----END)",
)
"""Each keeps its three groups, and hides the rest."""


def is_secret_name(name: Any) -> bool:
    return re.search(f"{_SECRET_NAME}$", str(name), re.IGNORECASE) is not None


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if is_secret_name(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, HIDDEN)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1\2\3{HIDDEN}", text, flags=re.IGNORECASE)
    return text


def plain(value: Any) -> Any:
    """Return what JSON and YAML can hold. Two runs of one program give the same."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range, set)):
        return [plain(item) for item in (sorted(value, key=str) if isinstance(value, set) else value)]
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    if isinstance(value, (str, int, float, type(None))):
        return value
    if isinstance(value, Domain):
        return f"{type(value).__name__}{re.sub(' at 0x[0-9a-f]+', '', value.domain_str)}"
    return getattr(value, "__qualname__", None) or re.sub(" at 0x[0-9a-f]+", "", repr(value))


def redacted(value: Any, key: str = "") -> Any:
    """Return `plain(value)` without credentials."""
    value = plain(value)
    if isinstance(value, dict):
        return {name: redacted(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, key) for item in value]
    if isinstance(value, str):
        return HIDDEN if is_secret_name(key) else redact(value)
    return value
