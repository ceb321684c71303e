"""Copies of an env that are stepped together, with arrays in and out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rllib_evo.envs.agent_spaces import (
    VISIBLE_AGENTS,
    Agent,
    action_writer,
    by_agent,
    grouped,
    has_key,
    input_space,
    observation_reader,
)
from rllib_evo.envs.info import UNTRANSFORMED_REWARD, InfoLog, mean_by_key
from rllib_evo.envs.multi_agent import AgentsEnv, as_agents
from rllib_evo.envs.social.mechanisms import RewardTransform
from rllib_evo.envs.summaries import EpisodeSummary

TEAM_REWARD = "team_reward"
"""In an agent's `info`: what the team earned in this step."""

TeamReward = Callable[[Mapping[Agent, Any], Mapping[Agent, Any]], float]


def default_team_reward(num_agents: int, rewards: Mapping[Agent, Any], infos: Mapping[Agent, Any]) -> float:
    """What the env names in `info`, or else the mean reward of all agents, so that losing one never raises it."""
    named = [info[TEAM_REWARD] for info in infos.values() if isinstance(info, Mapping) and TEAM_REWARD in info]
    return sum(map(float, named or rewards.values())) / (len(named) or num_agents)


def untransformed(rewards: Mapping[Agent, Any], infos: Mapping[Agent, Any]) -> dict[Agent, Any]:
    return {agent: (infos.get(agent) or {}).get(UNTRANSFORMED_REWARD, reward) for agent, reward in rewards.items()}


class Step(NamedTuple):
    """Each is [E, N], for E envs of N agents."""

    acted: np.ndarray
    """Whose step can be learned from."""
    rewards: np.ndarray
    raw_rewards: np.ndarray
    """Before any transform. NaN if the env gave anything that is not finite, which ends its episode."""
    terminated: np.ndarray


class Envs(ABC):
    """E envs of N agents. `reset` and `step` overwrite the arrays below.

    Agents with equal spaces form a group, and most envs have only one. Observations and actions are lists, with an
    array [E, n, ...] for each group of n. An env in which nobody is present rests until it is reset.
    """

    def __init__(self, agents: Sequence[Agent], groups: list[list[int]], observations: list[np.ndarray]) -> None:
        self.agents, self.groups = agents, groups
        self.size, count = len(observations[0]), len(agents)
        self.observations = observations
        """In the agents' `input_space`. After an agent's last step, its final one."""
        self.present = np.zeros((self.size, count), bool)
        """Who acts next."""
        self.is_new = np.zeros((self.size, count), bool)
        """Who of those did not act in the step before."""
        self.visible = np.ones((self.size, count, count), bool)
        """[e, i, j] tells whether agent i sees agent j."""
        self.others = np.array([np.delete(np.arange(count), agent) for agent in range(count)])
        self.team_rewards = np.zeros(self.size)
        """Of the last step."""
        self.team_shaping = np.zeros(self.size)
        """How much of those a transform of the agents' rewards has added."""
        self.transforms: list[RewardTransform] = []
        self.seeds, self.lengths = np.zeros(self.size, np.int64), np.zeros(self.size, np.int64)
        self.returns = np.zeros((self.size, count))
        """Of each env's episode so far, before any transform. NaN once it has met anything that is not finite."""

    def reset(self, index: int, seed: int) -> None:
        self.seeds[index] = seed
        self._reset(index, seed)
        self._begin_episode(index)

    def step(self, actions: Sequence[np.ndarray]) -> Step:
        """Take the networks' draws. Those of absent agents are ignored."""
        step = self._step(actions)
        self.returns += step.raw_rewards
        self.lengths += step.acted.any(1)
        self.is_new = self.present & ~step.acted
        for transform in self.transforms:
            step = step._replace(rewards=transform(step.rewards, step.acted))
        return step

    def summary(self, index: int) -> EpisodeSummary:
        returns = dict(zip(map(str, self.agents), self.returns[index].tolist(), strict=True))
        return EpisodeSummary(sum(returns.values()), int(self.lengths[index]), *self.info(index), returns)

    def by_agent(self, by_group: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Turn an array [E, n, ...] for each group into a view [E, ...] for each agent."""
        pairs = zip(self.groups, by_group, strict=True)
        views = {agent: array[:, place] for group, array in pairs for place, agent in enumerate(group)}
        return [views[agent] for agent in sorted(views)]

    def by_group(self, by_agent: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.stack([by_agent[agent] for agent in group], axis=1) for group in self.groups]

    @abstractmethod
    def info(self, index: int) -> tuple[dict[str, float], dict[str, float]]:
        """Return the mean and the last value of each metric that an env gave in this episode."""

    @abstractmethod
    def _reset(self, index: int, seed: int) -> None: ...

    @abstractmethod
    def _step(self, actions: Sequence[np.ndarray]) -> Step: ...

    def _begin_episode(self, index: int) -> None:
        self.is_new[index], self.lengths[index] = self.present[index], 0
        self.returns[index] = 0 if self.present[index].any() else np.nan
        for transform in self.transforms:
            transform.reset(index)


def batch_of(build: Callable[[], Any], size: int, team_reward: TeamReward | None = None) -> Envs:
    """Use the env's own batched form if it has one. A wrapper or subclass may change its rules, so theirs is not."""
    first = as_agents(build())
    if team_reward is not None or "batched" not in vars(type(first.env)):
        return LoopedEnvs([first, *(as_agents(build()) for _ in range(1, size))], team_reward)
    return first.env.batched(size, first.max_episode_steps)


class LoopedEnvs(Envs):
    """Any envs, stepped one after another."""

    def __init__(self, envs: list[AgentsEnv], team_reward: TeamReward | None = None) -> None:
        self._envs, agents = envs, envs[0].possible_agents
        self._team_reward = team_reward or partial(default_team_reward, len(agents))
        self._is_the_default = team_reward is None
        self._index_of = {agent: index for index, agent in enumerate(agents)}
        spaces, action_spaces = (
            list(by_agent(each).values()) for each in (envs[0].observation_space, envs[0].action_space)
        )
        self._readers = [observation_reader(space) for space in spaces]
        self._writers = [action_writer(space) for space in action_spaces]
        self._tells_visibility = [has_key(space, VISIBLE_AGENTS) for space in spaces]
        self._logs: list[dict[Agent, InfoLog]] = [{} for _ in envs]
        groups = grouped(zip(spaces, action_spaces, strict=True))
        boxes = [(len(group), input_space(spaces[group[0]])) for group in groups]
        super().__init__(agents, groups, [np.zeros((len(envs), count, *box.shape), box.dtype) for count, box in boxes])
        self._own_observations = self.by_agent(self.observations)

    def _reset(self, index: int, seed: int) -> None:
        self._logs[index] = {agent: InfoLog() for agent in self.agents}
        self._is_sound(index, self._envs[index].reset(seed))

    def _step(self, actions: Sequence[np.ndarray]) -> Step:
        actions, shape = self.by_agent(actions), self.present.shape
        step = Step(self.present.copy(), np.zeros(shape), np.zeros(shape), np.zeros(shape, bool))
        self.team_rewards[:] = self.team_shaping[:] = 0
        for index in np.flatnonzero(step.acted.any(1)).tolist():
            env, index_of = self._envs[index], self._index_of
            chosen = {agent: self._writers[i := index_of[agent]](actions[i][index]) for agent in env.agents}
            result = env.step(chosen)
            self.team_rewards[index] = self._team_reward(result.rewards, result.infos)
            for i, agent in enumerate(self.agents):
                info, reward = result.infos.get(agent) or {}, float(result.rewards.get(agent, 0))
                step.rewards[index, i], step.raw_rewards[index, i] = reward, info.get(UNTRANSFORMED_REWARD, reward)
                step.terminated[index, i] = agent in result.terminated
                self._logs[index][agent].add(info)
            if self._is_the_default and (raw := untransformed(result.rewards, result.infos)) != result.rewards:
                self.team_shaping[index] = self.team_rewards[index] - self._team_reward(raw, result.infos)
            if not (np.isfinite(step.rewards[index]).all() and self._is_sound(index, result.observations)):
                step.acted[index] = self.present[index] = False
                step.rewards[index], step.raw_rewards[index] = 0, np.nan
        return step

    def info(self, index: int) -> tuple[dict[str, float], dict[str, float]]:
        logs = self._logs[index].values()
        return mean_by_key([log.means() for log in logs]), mean_by_key([log.finals() for log in logs])

    def _is_sound(self, index: int, observations: Mapping[Agent, Any]) -> bool:
        """Take in an env's observations, unless one is not finite."""
        arrays = {i: self._readers[i](observations[a]) for i, a in enumerate(self.agents) if a in observations}
        if not all(array.dtype == np.uint8 or np.isfinite(array).all() for array in arrays.values()):
            self.present[index] = False
            return False
        self.present[index] = [agent in self._envs[index].agents for agent in self.agents]
        for i, array in arrays.items():
            self._own_observations[i][index] = array
            if self._tells_visibility[i]:
                self.visible[index, i, self.others[i]] = observations[self.agents[i]][VISIBLE_AGENTS]
        return True
