"""The job of MERL's runners: play teams."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from rllib_evo.acting.team_episodes import Rollouts, play_teams
from rllib_evo.acting.teams import Exploration
from rllib_evo.algorithms.merl.config import MERLConfig
from rllib_evo.core.env_runner import EnvRunner
from rllib_evo.envs.batches import Envs, TeamReward
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.networks.hardware import to_numpy

MOST_ENVS = 256


class MERLRunner(EnvRunner):
    config: MERLConfig

    def play(
        self, genomes: Sequence[np.ndarray], seeds: list[int], *, record: bool, exploration: Exploration | None = None
    ) -> Rollouts:
        return play_teams(self._batch, self.module.squad, genomes, seeds, record=record, exploration=exploration)

    def score(self, team: Sequence[np.ndarray], seeds: list[int]) -> list[EpisodeSummary]:
        (episodes,), _ = self.play([genome[None] for genome in team], seeds, record=False)
        return episodes

    def play_module(self, seeds: list[int]) -> list[EpisodeSummary]:
        return self.score([to_numpy(genome) for genome in self.module.genomes], seeds)

    @cached_property
    def _batch(self) -> Envs:
        config, source = self.config, self.config.team_reward()
        teams = -(-config.population_size * config.teams_per_individual // max(1, config.num_env_runners))
        size = max(teams * config.episodes_per_team, config.num_learner_episodes, config.num_report_episodes)
        team_reward = partial(_checked_team_reward, source.load()) if source else None
        return self.build_batch(min(size, MOST_ENVS), team_reward)


def _checked_team_reward(function: TeamReward, rewards: Mapping[Any, Any], infos: Mapping[Any, Any]) -> float:
    """An array would take None for a NaN, and the env would get the blame."""
    value = function(rewards, infos)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"`team_reward_fn` should return a number, not {value!r}.") from None
