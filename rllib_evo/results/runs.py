"""From a checkpoint, trial or experiment folder to one checkpoint, with the reason that it was chosen."""

import math
import os
import pickle
import posixpath
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import TypeAdapter
from ray.tune import Checkpoint

from rllib_evo.checkpoint import format_1
from rllib_evo.checkpoint.files import (
    CONSTRUCTOR,
    MANIFEST,
    TRIAL_RECORD,
    CheckpointError,
    CutShortError,
    read_manifest,
    reading,
    verify,
)
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.registry import ALGORITHMS
from rllib_evo.report.groups import Group, ranked
from rllib_evo.report.logs import trials_in
from rllib_evo.runtime.episode_metrics import FLAT_RETURN, RETURN
from rllib_evo.runtime.goal import EVALUATION_RETURN, Goal
from rllib_evo.runtime.ranking import ROUND, numbers_in
from rllib_evo.settings import checked

Run: TypeAlias = str | os.PathLike[str] | Checkpoint


class Choice(NamedTuple):
    folder: Folder
    goal: Goal
    reason: str | None = None
    """A sentence. None if the run was a checkpoint itself."""


def find_checkpoint(
    run: Run, needed: Sequence[str] = (), *, latest: bool = False, metric: str | None = None, mode: str | None = None
) -> Choice:
    """Return `run` itself, a trial's best or `latest` checkpoint, or that of the best seed of the best settings.

    One is passed over if a `needed` file is not whole. By default, all are needed.
    """
    choice, *others = (choices := choices_by_env(run, needed, latest=latest, metric=metric, mode=mode)).values()
    if others:
        winners = "".join(f"\n  {env}: {each.folder.parent.name}" for env, each in choices.items())
        raise CheckpointError(
            f"{choice.folder.parent.parent.path} has trials on several envs, whose scores cannot be compared. "
            f"Name one trial's folder in it. The best on each env are:{winners}"
        )
    return choice


def choices_by_env(
    run: Run, needed: Sequence[str] = (), *, latest: bool = False, metric: str | None = None, mode: str | None = None
) -> dict[str, Choice]:
    """As `find_checkpoint`, for each env that an experiment has trained on. Any other run has one, under any key."""
    mode = checked("mode", mode, TypeAdapter(Literal["min", "max", None]))
    with reading(run):
        folder = Folder(run.filesystem, run.path) if isinstance(run, Checkpoint) else Folder.at(run)
        if not (files := folder.file_sizes()):
            raise CheckpointError(f"{folder.path} is not a folder with a run in it.")
        if MANIFEST in files or CONSTRUCTOR in files:
            own = _Saved(folder) if MANIFEST in files else None
            return {"": Choice(folder, _goal_of_checkpoint(own, metric, mode))}
        trials = _by_trial(folder, list(files))
        keys = {key for saved in trials for each in saved for key in each.keys}
        goal = (wanted := Goal.of(trials[0][0].folder.parent.parent).changed(metric, mode)).among(keys)
        _check_metric(metric, goal, keys, folder)
        picks = [pick for saved in trials if (pick := _pick(saved, goal, needed, latest=latest))]
        if not picks:
            return {"": Choice(trials[0][-1].folder, goal)}  # whoever opens it says what is wrong
        return _winners_by_env(picks, goal, wanted)


def _winners_by_env(picks: list["_Pick"], goal: Goal, wanted: Goal) -> dict[str, Choice]:
    groups = _ranked_groups(picks[0][0].folder.parent.parent, wanted) if picks[1:] else []
    # A transfer that is yet to be scored in its target stands under its source, which makes no second env.
    scored = [group for group in groups if "target_env" in group.settings] or groups
    if len(envs := sorted({group.env for group in scored})) < 2:
        return {"": _winner(picks, groups, goal, wanted)}
    choices = {}
    for env in envs:
        peers = [group for group in groups if group.env == env]
        names = {trial.name for group in peers for trial in group.trials}
        if on_env := [pick for pick in picks if pick[0].folder.parent.name in names]:
            choices[env] = _winner(on_env, peers, goal, wanted)
    return choices or {"": _winner(picks, [], goal, wanted)}


def _ranked_groups(experiment: Folder, goal: Goal) -> list[Group]:
    """As `rllib report` has them. There are none if the logs were not kept."""
    with suppress(CheckpointError), warnings.catch_warnings(action="ignore"):
        return ranked(trials_in(map(experiment.__truediv__, experiment.subfolders()), goal))
    return []


def _winner(picks: list["_Pick"], groups: list[Group], goal: Goal, wanted: Goal) -> Choice:
    picks, of_settings = _of_best_settings(picks, groups, wanted)
    saved, reason = max(picks, key=lambda pick: goal.score(pick[0].value(goal)))
    if len(picks) > 1:
        of_settings += f" Of {'their' if of_settings else 'the'} {len(picks)} trials, {saved.folder.parent.name}"
        of_settings += f" has the {goal.extreme} {goal.name}."
    return Choice(saved.folder, goal, f"Using {saved.folder.path}: {reason}{of_settings}")


def _goal_of_checkpoint(saved: "_Saved | None", metric: str | None, mode: str | None) -> Goal:
    """It is that of the run, if the checkpoint still lies in one."""
    if saved is None:
        return Goal().changed(metric, mode)
    best, experiment = saved.manifest.get("best", {}), saved.folder.parent.parent
    own = Goal.of(experiment) if saved.order[0] >= 0 and not best else Goal(best.get("metric"), best.get("mode", "max"))
    goal = own.changed(metric, mode).among(saved.keys)
    if saved.manifest.get("result"):
        _check_metric(metric, goal, saved.keys, saved.folder)
    return goal


def _check_metric(metric: str | None, goal: Goal, keys: Collection[str], folder: Folder) -> None:
    if metric and goal.key not in keys:
        raise CheckpointError(f"No checkpoint in {folder.path} has the metric `{metric}`.{goal.hint(keys)}")


def _of_best_settings(picks: list["_Pick"], groups: list[Group], goal: Goal) -> tuple[list["_Pick"], str]:
    """Keep the trials of the group that `rllib report` ranks first. One lucky seed must not choose the settings."""
    by_name = {saved.folder.parent.name: (saved, reason) for saved, reason in picks}
    algorithm = ALGORITHMS.get(picks[0][0].manifest.get("algorithm", ""))
    if len(picks) == 1 or (algorithm and algorithm.target_return_key and not goal.metric):  # that would be an oracle
        return picks, ""
    for place, group in enumerate(groups if len(groups) > 1 else (), 1):
        if own := [by_name[trial.name] for trial in group.trials if trial.name in by_name]:
            rank = "first" if place == 1 else f"number {place}, and the first with a checkpoint,"
            return own, f" Its settings ({group.label}) come {rank} of {len(groups)}."
    return picks, ""


@dataclass(frozen=True)
class _Saved:
    folder: Folder

    @cached_property
    def manifest(self) -> dict[str, Any]:
        with suppress(CutShortError):
            return read_manifest(self.folder)
        return {}

    @cached_property
    def result(self) -> dict[str, float]:
        """Release 0.1.0 kept it in the command's record, or else only the return."""
        if "result" in self.manifest:
            return dict(self.manifest["result"])
        with suppress(OSError, pickle.UnpicklingError, EOFError, ImportError):
            return numbers_in(format_1.loads(self.folder.read(TRIAL_RECORD))["result"])
        return numbers_in({FLAT_RETURN: self.manifest.get(RETURN)})

    @property
    def keys(self) -> list[str]:
        """Of the figures by which it can be ranked."""
        return [*self.result, *([self.manifest["best"]["metric"]] if "best" in self.manifest else [])]

    @property
    def order(self) -> tuple[int, float]:
        """The number goes before the time: a checkpoint that PBT copied keeps the donor's."""
        prefix, _, number = self.folder.name.rpartition("_")
        is_numbered = prefix in ("checkpoint", "best", "round") and number.isdigit()
        return int(number) if is_numbered else -1, self.manifest.get("saved_at", 0)

    def is_best_by(self, goal: Goal) -> bool:
        return {"metric": goal.key, "mode": goal.mode}.items() <= self.manifest.get("best", {}).items()

    def value(self, goal: Goal) -> float | None:
        return self.manifest["best"]["value"] if self.is_best_by(goal) else self.result.get(goal.key)

    def range(self, goal: Goal) -> tuple[float, float]:
        """Return the scores of its worst and its best report episode. A few episodes prove only a clear lead."""
        if goal.metric:
            return goal.score(self.value(goal)), goal.score(self.value(goal))
        low, high = (self.result.get(FLAT_RETURN.replace("mean", end)) for end in ("min", "max"))
        return goal.score(low), goal.score(self.value(goal) if high is None else high)

    def is_whole(self, needed: Sequence[str]) -> bool:
        """Tune uploads a checkpoint's files in any order, so the manifest may be there without the rest."""
        try:
            for name in needed or [None]:  # type: ignore[list-item]
                verify(self.folder, only=name)
        except CutShortError as error:
            warnings.warn(f"{error} Any whole one goes first.", stacklevel=1)
            return False
        return True


_Pick = tuple[_Saved, str]
"""A trial's checkpoint, and why it is that one."""


def _by_trial(folder: Folder, files: list[str]) -> list[list[_Saved]]:
    """Each trial's checkpoints are in the order of their numbers."""
    trials = defaultdict(list)
    for place in (posixpath.dirname(name) for name in files if posixpath.basename(name) == MANIFEST):
        trials[posixpath.dirname(place)].append(_Saved(folder / place))
    if not trials:
        raise CheckpointError(
            f"{folder.path} holds no finished checkpoint of an rllib_evo algorithm, or of `rllib train`."
        )
    if len({posixpath.dirname(trial) for trial in trials}) > 1:
        raise CheckpointError(f"{folder.path} holds several experiments. Name one of its subfolders.")
    return [sorted(saved, key=lambda each: each.order) for _, saved in sorted(trials.items())]


def _pick(saved: list[_Saved], goal: Goal, needed: Sequence[str], *, latest: bool) -> _Pick | None:
    for each, reason in _preferences(saved[::-1], goal, needed, latest=latest):
        if each.is_whole(needed):
            iteration = each.result.get("training_iteration")
            reason += f", from iteration {iteration:.0f}." if iteration else "."
            evaluated = None if goal.key == EVALUATION_RETURN else each.result.get(EVALUATION_RETURN)
            return each, reason + (
                "" if evaluated is None else f" The last evaluation by then returned {evaluated:.4g}."
            )
    return None


def _preferences(
    newest_first: list[_Saved], goal: Goal, needed: Sequence[str], *, latest: bool
) -> Iterator[tuple[_Saved, str]]:
    rounds = [each for each in newest_first if each.folder.name.startswith(ROUND) and "round" in each.manifest]
    plain = [each for each in newest_first if "best" not in each.manifest and each not in rounds]
    algorithm = ALGORITHMS.get(next((each.manifest["algorithm"] for each in newest_first if each.manifest), ""))
    if not latest and (goal.metric or algorithm is None or algorithm.ranks_by_return):
        best = next((each for each in newest_first if each.is_best_by(goal) and each.is_whole(needed)), None)
        # A checkpoint that was ranked as it was made has lost to the best, however lucky its report was.
        rivals = [each for each in plain if not (best and each.manifest.get("was_ranked"))]
        if goal.metric and not best:  # the metric is not the run's own, so all that was kept has its chance
            rivals = newest_first
        bar = (
            goal.score(best.value(goal))
            if best
            else max((each.range(goal)[1] for each in plain[:1]), default=-math.inf)
        )
        winners = sorted((each for each in rivals if each.range(goal)[0] > bar), key=lambda each: each.range(goal))
        ties = [each for each in plain[:1] if goal.metric and not best and each.value(goal) is not None]
        for each in filter(None, (*reversed(winners), best, *ties)):
            episodes = each is best and each.manifest["best"]["episodes"]
            figure = f"{each.value(goal):.4g}" + (f" over {episodes} episodes" if episodes else "")
            yield each, f"the checkpoint with the {goal.extreme} {goal.name} ({figure})"
    elif not latest:
        yield from ((each, "the last finished round") for each in rounds)
    yield from ((each, "the latest checkpoint") for each in plain)
    yield from ((each, "the only kind of checkpoint that is left") for each in newest_first if each not in plain)
