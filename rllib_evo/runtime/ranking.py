"""Keeping a trial's best policy. `docs/storage.md` gives the rule."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import numpy as np
from ray.tune.utils import flatten_dict

from rllib_evo import nested, ray_compat
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.envs.info import SUCCESS_KEYS
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.runtime.episode_metrics import AGENT_RETURNS, episode_metrics
from rllib_evo.runtime.goal import EVALUATION, RUNNERS, Goal

BEST, ROUND = "best_", "round_"
_OF_EPISODES = tuple(RUNNERS + each for each in ("episode_return_", "episode_len_", "info_", AGENT_RETURNS))
EPISODES_AT_ONCE = 10
CLEAR_LEAD = 3
"""In standard errors."""

Play = Callable[[int, int, bool], Sequence[EpisodeSummary] | None]
"""Plays so many new episodes of the current policy, having played so many already, in evaluation's env or training's.

It gives None if it cannot.
"""


def numbers_in(result: Mapping[str, Any]) -> dict[str, float]:
    """With slashes in the keys, and without what JSON cannot hold."""
    flat = flatten_dict({key: value for key, value in result.items() if key not in ("config", "timers")})
    return {k: float(v) for k, v in flat.items() if isinstance(v, (int, float, np.number)) and math.isfinite(v)}


class Keeper:
    """Writes a trial's best policy to its folder, apart from the checkpoints that Tune prunes."""

    def __init__(self, trial: Folder, save: Callable[[str], object], episode_keys: Mapping[str, str] = {}) -> None:
        """`save` writes a checkpoint without the replay to a local folder."""
        self._trial, self._save, self.goal = trial, save, Goal.of(trial.parent)
        self._episode_keys = episode_keys
        self._last_report: float | None = None
        self._kept: dict[int, dict[str, Any] | None] = {}
        for number, folder in trial.numbered(BEST).items():
            self._kept[number] = None
            with suppress(checkpoint.CheckpointError):
                self._kept[number] = checkpoint.verify(folder)["best"]

    def consider(self, result: Mapping[str, float], env: str, play: Play | None, most_episodes: int) -> None:
        """Keep the current policy if it is at least as good as the best so far in this env."""
        if not self._kept:  # plain Tune stores its state only once the run has begun
            self.goal = Goal.of(self._trial.parent)
        goal = self.goal.among(result)
        terms = {"metric": goal.key, "mode": goal.mode, "env": env}
        before, self._last_report = self._last_report, (reported := result.get(goal.key))
        if goal.return_beside_successes and reported == 0 and goal.key != goal.keys[0]:  # the env has mentioned none
            return
        if reported is None or (goal.key.startswith(EVALUATION) and reported == before):  # the last one is repeated
            return
        latest = next(filter(None, reversed(self._kept.values())), None)
        best = latest if latest and terms.items() <= latest.items() else {}
        to_beat = goal.score(best.get("value"))
        if goal.score(reported) < min(to_beat, goal.score(best.get("reported"))):
            return
        with self._saved() as saved:  # first, since training may go on while the policy plays
            value, played = self._measure(goal, play, most_episodes, to_beat) if play and most_episodes else (None, 0)
            value = reported if value is None else value
            if goal.score(value) >= to_beat and math.isfinite(value):
                figures = {"value": value, "reported": reported, "episodes": played, "start": goal.start}
                self._replace(saved, terms | figures)

    def keep_round(self, number: int) -> None:
        with self._saved() as saved:
            checkpoint.copy(saved, self._trial / f"{ROUND}{number}", {"round": number})

    def _measure(self, goal: Goal, play: Play, most: int, to_beat: float) -> tuple[float | None, int]:
        """The report that made the policy a candidate was chosen for being high, so only new episodes count."""
        key, episodes = goal.key.removeprefix(EVALUATION), list[EpisodeSummary]()
        in_evaluation = goal.key.startswith(EVALUATION)
        for prefix, same in self._episode_keys.items():
            key = key.replace(prefix, same)
        if not key.startswith(_OF_EPISODES):
            return None, 0
        while len(episodes) < most:
            if (new := play(min(EPISODES_AT_ONCE, most - len(episodes)), len(episodes), in_evaluation)) is None:
                return None, 0
            episodes += new
            if not (valid := [episode for episode in episodes if episode.is_valid]):
                return math.nan, 0
            if (value := metric_of(key, valid)) is None:
                return None, 0
            error = np.std([metric_of(key, [each]) or 0 for each in valid]) / math.sqrt(len(valid))
            if not 0 <= goal.score(value) - to_beat < CLEAR_LEAD * error:
                break
        return value, len(valid)

    def _replace(self, saved: Folder, best: dict[str, Any]) -> None:
        """What an earlier start of the run had kept stays."""
        if Goal.of(self._trial.parent).start > self.goal.start:  # another command has taken the run over
            return
        number = max(self._kept, default=-1) + 1
        checkpoint.copy(saved, self._trial / f"{BEST}{number:06d}", {"best": best})
        for old in [each for each, about in self._kept.items() if about and about["start"] == best["start"]]:
            with suppress(FileNotFoundError):
                self._trial.filesystem.delete_dir((self._trial / f"{BEST}{old:06d}").path)
            del self._kept[old]
        self._kept[number] = best

    @contextmanager
    def _saved(self) -> Iterator[Folder]:
        with tempfile.TemporaryDirectory() as scratch:
            self._save(scratch)
            yield Folder.at(scratch)


class KeepsBest:
    """For a Trainable."""

    episode_keys: ClassVar[dict[str, str]] = {}
    """How result keys begin that repeat the episodes' metrics, and how those begin."""
    _keeper: Keeper | None = None

    def save_without_replay(self, path: str) -> None:
        raise NotImplementedError

    def keep_best_in(self, trial: Folder) -> None:
        self._keeper = Keeper(trial, self.save_without_replay, self.episode_keys)

    def keeper(self) -> Keeper | None:
        """There is none outside Tune, where the user decides what to save."""
        if self._keeper is None and (folder := ray_compat.trial_folder(self)):
            self.keep_best_in(Folder(*folder))
        return self._keeper

    def add_late_keys(self, result: dict[str, Any], earlier: Mapping[str, float], interval: int | None) -> None:
        """Tune's CSV file has only the keys of the first result, and its schedulers need theirs in every one.

        So between evaluations, which come at this `interval`, their scores are the `earlier` ones, or NaN.
        """
        iteration = result["training_iteration"]
        if interval and iteration % interval and (stale := result.get("evaluation")):  # RLlib has left NaNs in it
            values = nested.leaves(stale).items()
            kept = {path: earlier.get(EVALUATION + "/".join(map(str, path)), value) for path, value in values}
            result["evaluation"] = nested.tree_of(kept)
        flat = flatten_dict({key: value for key, value in result.items() if key != "config"})
        scores = [EVALUATION + key for key in flat if interval and key.startswith(_OF_EPISODES)]
        late = {key: earlier.get(key, math.nan) for key in scores if key not in flat}
        if (keeper := self.keeper()) and keeper.goal.is_column and (name := str(keeper.goal.metric)) not in flat:
            goal, known = keeper.goal, numbers_in(flat | late)
            # The first result is left as it is, so that an env that never mentions success draws a notice.
            has_failed = goal.return_beside_successes in known and iteration > 1
            late[name] = known.get(goal.among(known).key, 0.0 if has_failed else math.nan)
        result |= late

    def seconds_left(self) -> float:
        """By the run's stop rule."""
        limit = (keeper := self.keeper()) and keeper.goal.time_total_s
        return limit - ray_compat.seconds_trained(self) if limit else math.inf


def metric_of(key: str, episodes: Sequence[EpisodeSummary]) -> float | None:
    failure = 0.0 if key.rpartition("/")[2] in SUCCESS_KEYS else None  # an env may mention only successes
    return numbers_in({"env_runners": episode_metrics(episodes)}).get(key, failure)
