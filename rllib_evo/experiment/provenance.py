"""Recording how a run came about: the command, the settings, the packages and the user's code."""

import json
import os
import platform
import shlex
import subprocess
import sys
from importlib import metadata
from itertools import pairwise
from typing import Any

from rllib_evo.core.checkpoint import Folder
from rllib_evo.core.redaction import HIDDEN, is_secret_name, redact, redacted

_GIT_TIMEOUT_S = 30


def record(folder: Folder, description: dict[str, Any]) -> None:
    files = {
        "cmd.sh": command([sys.executable, *sys.orig_argv[1:]]),
        "git.txt": redact(working_tree()),
        "packages.txt": packages(),
        "params.json": json.dumps(redacted(description), indent=1, sort_keys=True) + "\n",
    }
    for name, text in files.items():
        folder.write(name, text.encode(errors="surrogateescape"))


def command(arguments: list[str]) -> str:
    words = [
        HIDDEN if before.startswith("--") and is_secret_name(before) else redact(word)
        for before, word in pairwise(["", *arguments])
    ]
    return f"{shlex.join(words)}\n"


def packages() -> str:
    versions = {f"{package.name}=={package.version}" for package in metadata.distributions()}
    return "\n".join([f"# Python {platform.python_version()} on {platform.platform()}", *sorted(versions), ""])


def working_tree() -> str:
    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], capture_output=True, check=True, timeout=_GIT_TIMEOUT_S)
        return done.stdout.decode(errors="surrogateescape")

    heading = f"folder {os.getcwd()}\n"
    try:
        commit, status = git("rev-parse", "HEAD"), git("--no-optional-locks", "status", "--short")
        return (
            f"{heading}commit {commit}{status}\n{git('diff', '--no-color', '--no-ext-diff', '--no-textconv', 'HEAD')}"
        )
    except FileNotFoundError:
        return f"{heading}git is not installed.\n"
    except subprocess.CalledProcessError:
        return f"{heading}It is not in a git repository that has a commit.\n"
    except subprocess.TimeoutExpired:
        return f"{heading}git did not answer within {_GIT_TIMEOUT_S} seconds.\n"
