"""Turning values into text for files and logs, without the credentials in them."""

import os
import re
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np

from rllib_evo.envs.variables import REFERENCE, SHORTEST_SECRET, scrubbed

HIDDEN = "REDACTED"
_MARK = "\ue000"
"""Stands for a `${env:NAME}`, whose colon would look like that of a password."""
_SECRET_NAME = (
    r"(?:secrets?|passw(?:or)?ds?|passphrase|credentials?|authorization"
    r"|(?<![be]os_)(?<!pad_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!stop_)token"  # but not a language model's
    r"|(?:api|access|auth|secret|private|licen[sc]e|wandb)[_-]?key(?:s|[_-]id)?)"
)
_PATTERNS = (
    rf"""({_SECRET_NAME}["'\]]*[ \t]*[:=][ \t]*)(?:(")[^"\n]+(?=")|(')[^'\n]+(?=')|[^\s"',&}}]+)""",
    r"(://[^/\s@:]*:)()()(?!\d+/)[^\s@]+(?=@(?!sha256:))",
    r"((?:https?|wss?|grpcs?)://)()()[^/\s@:]+(?=@)",
    r"(://\S*[?&](?:key|sig|[\w-]*signature)=)()()[^\s&\"']+",
    r"(\bBearer )()()[\w.~+/=-]{8,}",
    r"()()()\b(?-i:A[KS]IA[A-Z0-9]{16})\b",
    r"(PRIVATE KEY-----\n)()()[\s\S]*?(?=\n.?-----END)",
)
"""Each keeps its three groups, and hides the rest."""


@cache
def is_secret_name(name: Hashable) -> bool:
    return re.search(f"{_SECRET_NAME}$", str(name), re.IGNORECASE) is not None


def secret_variables() -> dict[str, str]:
    """A word such as `testing` or `minioadmin` is left out, since it would be found in names and paths too."""
    named = {name: value for name, value in os.environ.items() if is_secret_name(name) and not value.isalpha()}
    return {name: value for name, value in named.items() if len(value) >= SHORTEST_SECRET and not os.path.exists(value)}


def redact(text: str) -> str:
    """What `${env:NAME}` says is no secret, and stays."""
    return _redact(scrubbed(text))


def holds_secret(text: str) -> bool:
    return _redact(text) != text


def _redact(text: str) -> str:
    def hidden(match: re.Match[str]) -> str:
        kept = "".join(match.groups(default=""))
        return match[0] if _MARK in match[0][len(kept) :] else kept + HIDDEN

    references = [match[0] for match in REFERENCE.finditer(text)]
    text = REFERENCE.sub(_MARK, text)
    for value in secret_variables().values():
        text = text.replace(value, HIDDEN)
    for pattern in _PATTERNS:
        text = re.sub(pattern, hidden, text, flags=re.IGNORECASE)
    for reference in references:
        text = text.replace(_MARK, reference, 1)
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
    if hasattr(value, "domain_str"):  # one of Tune's distributions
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
        return HIDDEN if is_secret_name(key) and "${env:" not in value else redact(value)
    return value
