"""From a checkpoint, trial or experiment folder to one checkpoint."""

import math
import os
import pickle
import posixpath
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from pyarrow import ArrowInvalid
from ray.tune import Checkpoint

from rllib_evo.core.checkpoint import (
    MANIFEST,
    CheckpointError,
    CutShortError,
    Folder,
    checkpoint_number,
    verify,
)
from rllib_evo.core.redaction import redact

Run: TypeAlias = str | os.PathLike[str] | Checkpoint


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Explain a store that does not answer, a file that may not be read, or a damaged pickle."""
    try:
        yield
    except (OSError, ArrowInvalid) as error:
        raise CheckpointError(redact(f"Cannot read {place}: {error}")) from error
    except (pickle.UnpicklingError, EOFError) as error:
        raise CheckpointError(f"The checkpoint {place} is damaged: {error}") from error


def find_checkpoint(run: Run, needed: Sequence[str] = ()) -> Folder:
    """Return `run` itself, a trial's latest checkpoint, or that of an experiment's best trial.

    One is passed over if a `needed` file is incomplete. By default, all are needed.
    """
    with reading(run):
        return _checkpoint_in(
            Folder(run.filesystem, run.path) if isinstance(run, Checkpoint) else Folder.at(run), needed
        )


def _checkpoint_in(folder: Folder, needed: Sequence[str]) -> Folder:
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
    latest = [_latest([folder / name for name in names], needed) for _, names in sorted(by_trial.items())]
    return max(latest, key=lambda saved: (saved.is_whole, saved.reported_return)).folder


class _Saved(NamedTuple):
    folder: Folder
    is_whole: bool = False
    saved_at: float = 0
    reported_return: float = -math.inf


def _latest(checkpoints: list[Folder], needed: Sequence[str]) -> _Saved:
    """The number goes before the time: a checkpoint that PBT copied keeps the donor's."""
    saved = [_inspected(checkpoint, needed) for checkpoint in checkpoints]
    saved.sort(key=lambda each: (checkpoint_number(each.folder.path), each.saved_at), reverse=True)
    if not saved[0].is_whole:
        warnings.warn(f"The checkpoint {saved[0].folder.path} is incomplete. Any whole one goes first.", stacklevel=1)
    return next((each for each in saved if each.is_whole), saved[0])


def _inspected(checkpoint: Folder, needed: Sequence[str]) -> _Saved:
    """Tune uploads a checkpoint's files in any order, so the manifest may be there without the rest."""
    try:
        manifest, *_ = [verify(checkpoint, only=name) for name in needed] or [verify(checkpoint)]
    except CutShortError:
        return _Saved(checkpoint)
    reported = manifest["episode_return_mean"]
    return _Saved(checkpoint, True, manifest["saved_at"], -math.inf if reported is None else float(reported))
