"""From a checkpoint, trial or experiment folder to one checkpoint."""

import math
import os
import posixpath
from collections import defaultdict
from typing import TypeAlias

from ray.tune import Checkpoint

from rllib_evo.core.checkpoint import (
    MANIFEST,
    CheckpointError,
    CutShortError,
    Folder,
    checkpoint_number,
    read_manifest,
    verify,
)

Run: TypeAlias = str | os.PathLike[str] | Checkpoint


def find_checkpoint(run: Run) -> Folder:
    """Return `run` itself, a trial's latest checkpoint, or that of an experiment's best trial."""
    folder = Folder(run.filesystem, run.path) if isinstance(run, Checkpoint) else Folder.at(run)
    files = folder.file_sizes()
    if not files:
        raise CheckpointError(f"{folder.path} is not a folder with a run in it.")
    if MANIFEST in files or "class_and_ctor_args.pkl" in files:
        return folder
    by_trial = defaultdict(list)
    for name in files:
        if posixpath.basename(name) == MANIFEST:
            by_trial[posixpath.dirname(posixpath.dirname(name))].append(posixpath.dirname(name))
    if not by_trial:
        raise CheckpointError(
            f"{folder.path} holds no finished checkpoint of an rllib_evo algorithm, or of `rllib train`."
        )
    if len({posixpath.dirname(trial) for trial in by_trial}) > 1:
        raise CheckpointError(f"{folder.path} holds several experiments. Name one of its subfolders.")
    latest = [max((folder / name for name in names), key=_recency) for _, names in sorted(by_trial.items())]
    return max(latest, key=lambda checkpoint: (_is_whole(checkpoint), _reported_return(checkpoint)))


def _is_whole(checkpoint: Folder) -> bool:
    """Tune uploads a checkpoint's files in any order, so the manifest may be there without the rest."""
    try:
        verify(checkpoint)
    except CutShortError:
        return False
    return True


def _recency(checkpoint: Folder) -> tuple[bool, int, float]:
    """The number goes first: a checkpoint that PBT copied keeps the donor's time."""
    is_whole = _is_whole(checkpoint)
    return is_whole, checkpoint_number(checkpoint.path), read_manifest(checkpoint)["saved_at"] if is_whole else 0


def _reported_return(checkpoint: Folder) -> float:
    reported = read_manifest(checkpoint)["episode_return_mean"] if _is_whole(checkpoint) else None
    return -math.inf if reported is None else float(reported)
