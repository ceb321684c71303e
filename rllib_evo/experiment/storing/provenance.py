"""Recording how a run came about: the command, the settings, the packages and the user's code."""

import json
import os
import platform
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from rllib_evo.checkpoint.folders import Folder
from rllib_evo.redaction import redact, redacted

_GIT_TIMEOUT_S = 30


def record(folder: Folder, description: dict[str, Any], *, with_diff: bool) -> None:
    files = {
        "cmd.sh": command(sys.orig_argv[1:]),
        "git.txt": redact(working_tree(with_diff=with_diff)),
        "packages.txt": packages(),
        "params.json": json.dumps(redacted(description), indent=1, sort_keys=True) + "\n",
    }
    for name, text in files.items():
        folder.write(name, text.encode(errors="surrogateescape"))


def command(arguments: list[str]) -> str:
    """Ours was checked for credentials. In another program's arguments, they could not be told from the rest."""
    program = arguments[:2] if arguments[:1] == ["-m"] else arguments[:1]
    is_ours = bool(program) and Path(program[-1]).stem in ("rllib", "rllib_evo")
    rest = "" if is_ours or program == arguments else "  # its arguments are left out"
    return f"{shlex.join(map(redact, [sys.executable, *(arguments if is_ours else program)]))}{rest}\n"


def packages() -> str:
    versions = {f"{package.name}=={package.version}" for package in metadata.distributions()}
    return "\n".join([f"# Python {platform.python_version()} on {platform.platform()}", *sorted(versions), ""])


def working_tree(*, with_diff: bool = False) -> str:
    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], capture_output=True, check=True, timeout=_GIT_TIMEOUT_S)
        return done.stdout.decode(errors="surrogateescape")

    heading = f"folder {os.getcwd()}\n"
    try:
        commit, status = git("rev-parse", "HEAD"), git("--no-optional-locks", "status", "--short")
        diff = git("diff", "--no-color", "--no-ext-diff", "--no-textconv", "HEAD") if with_diff else ""
        return f"{heading}commit {commit}{status}\n{diff}"
    except FileNotFoundError:
        return f"{heading}git is not installed.\n"
    except subprocess.CalledProcessError:
        return f"{heading}It is not in a git repository that has a commit.\n"
    except subprocess.TimeoutExpired:
        return f"{heading}git did not answer within {_GIT_TIMEOUT_S} seconds.\n"
