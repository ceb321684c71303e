"""Tiny multi-agent environments with known answers."""

import time

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Meeting(ParallelEnv):
    """Two agents see a random cue, and earn up to 1 a step for naming it. Options make the episode irregular."""

    metadata = {}

    def __init__(self, length=7, leaves_at=None, joins_at=0, poisoned_share=0.0, choices=(3, 3), names=("a", "b")):
        self.possible_agents = list(names)
        self.length, self.leaves_at, self.joins_at, self.poisoned_share = length, leaves_at, joins_at, poisoned_share
        self.choices = dict(zip(names, choices, strict=True))

    def observation_space(self, agent):
        return Box(-1, 100, (4,), np.float32)

    def action_space(self, agent):
        return Discrete(self.choices[agent])

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.is_poisoned = self.rng.random() < self.poisoned_share
        self.agents = self.possible_agents[: 1 if self.joins_at else 2]
        return self.observe(self.agents), {}

    def observe(self, agents):
        """The last number is the time, in tenths."""
        self.cue = int(self.rng.integers(3))
        clock = np.nan if self.is_poisoned and self.time == 3 else self.time / 10
        return {agent: np.array([*np.eye(3)[self.cue], clock], np.float32) for agent in agents}

    def step(self, actions):
        assert list(actions) == self.agents, actions
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        rewards = {agent: (action == self.cue) * self.rng.uniform(0.9, 1) for agent, action in actions.items()}
        agents = self.possible_agents if self.time == self.joins_at else self.agents
        terminated = {agent: agent == self.possible_agents[1] and self.time == self.leaves_at for agent in agents}
        truncated = dict.fromkeys(agents, self.time == self.length)
        self.agents = [agent for agent in agents if not (terminated[agent] or truncated[agent])]
        return self.observe(agents), rewards, terminated, truncated, {agent: {"time": self.time} for agent in agents}


class Copycat(Meeting):
    """`b` is paid for repeating what `a` did one step earlier, which it sees."""

    def observe(self, agents):
        self.cue = getattr(self, "shown", 0)
        return {agent: np.array([*np.eye(3)[self.cue], 0], np.float32) for agent in agents}

    def step(self, actions):
        self.shown = actions["a"]
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | {"a": 0.0}, *rest


class RLlibMeeting(MultiAgentEnv):
    """The same in RLlib's form. A runner whose index is in `delays` takes that long for a step."""

    def __init__(self, config):
        self.delay = config.get("delays", {}).get(getattr(config, "worker_index", 0), 0)
        self.env = Meeting(**{key: value for key, value in config.items() if key != "delays"})
        self.agents = self.possible_agents = self.env.possible_agents
        self.observation_spaces = {agent: self.env.observation_space(agent) for agent in self.agents}
        self.action_spaces = {agent: self.env.action_space(agent) for agent in self.agents}
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed)

    def step(self, actions):
        time.sleep(self.delay)
        observations, rewards, terminated, _, infos = self.env.step(dict(sorted(actions.items())))
        return observations, rewards, terminated | {"__all__": False}, {"__all__": not self.env.agents}, infos


class Pulling(ParallelEnv):
    """Each agent is paid for the closeness of its actions to a cue, stretched to its own box, or else `constants`."""

    metadata = {}

    def __init__(self, length=5, sizes=(1, 1), leaves_at=None, terminates=False, constants=None, poisoned_share=0.0):
        self.possible_agents = ["left", "right"]
        self.length, self.leaves_at, self.terminates = length, leaves_at, terminates
        self.sizes, self.constants = dict(zip(self.possible_agents, sizes, strict=True)), constants
        self.poisoned_share = poisoned_share

    def observation_space(self, agent):
        return Box(-1, 1, (self.sizes[agent],), np.float32)

    def action_space(self, agent):
        return Box(0, 5, (self.sizes[agent],), np.float32)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, self.possible_agents.copy()
        self.is_poisoned = self.rng.random() < self.poisoned_share
        return self.observe(), {}

    def observe(self):
        self.cues = {agent: self.rng.uniform(-1, 1, self.sizes[agent]).astype(np.float32) for agent in self.agents}
        return dict(self.cues)

    def reward(self, agent, action):
        assert self.action_space(agent).contains(action)
        if self.is_poisoned and self.time == 2:
            return np.nan
        if self.constants:
            return self.constants[self.possible_agents.index(agent)]
        best = 2.5 + (2 if agent == "left" else -2) * self.cues[agent]
        return -float(np.mean((action - best) ** 2))

    def step(self, actions):
        self.time += 1
        rewards, is_over = (
            {agent: self.reward(agent, actions[agent]) for agent in self.agents},
            self.time == self.length,
        )
        leaves = {agent: agent == "right" and self.time == self.leaves_at for agent in self.agents}
        terminated = {agent: leaves[agent] or (is_over and self.terminates) for agent in self.agents}
        truncated = {agent: is_over and not terminated[agent] for agent in self.agents}
        observations = self.observe()
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return observations, rewards, terminated, truncated, {agent: {} for agent in rewards}


class Unpaid(Pulling):
    """One step, in which only the team is paid: `sign` times the difference of the two actions."""

    def __init__(self, sign):
        super().__init__(length=1, terminates=True, constants=[0, 0])
        self.sign = sign

    def step(self, actions):
        info = {"team_reward": self.sign * (actions["left"] - actions["right"]).item()}
        return *super().step(actions)[:4], dict.fromkeys(actions, info)


def worst_reward(rewards, infos):
    return min(rewards.values())


class PublicGoods(ParallelEnv):
    """In each of two rounds, three agents may pay 1 so that each of the others gets 2."""

    metadata = {}
    possible_agents = ["a", "b", "c"]

    def observation_space(self, agent):
        return Box(0, 1, (1,), np.float32)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents, 0
        return dict.fromkeys(self.agents, np.ones(1, np.float32)), {}

    def step(self, actions):
        self.time += 1
        agents, total, is_over = self.agents, sum(actions.values()), self.time == 2
        self.agents = [] if is_over else agents
        rewards = {agent: 2.0 * (total - pays) - pays for agent, pays in actions.items()}
        ends = dict.fromkeys(agents, is_over), dict.fromkeys(agents, False)
        return dict.fromkeys(agents, np.ones(1, np.float32)), rewards, *ends, {}


class Whispering(Meeting):
    """Each agent is paid the cue that only the other one sees."""

    def observe(self, agents):
        self.cues = {agent: int(self.rng.integers(3)) for agent in agents}
        self.cue = 0
        return {agent: np.array([*np.eye(3)[cue], 0], np.float32) for agent, cue in self.cues.items()}

    def step(self, actions):
        rewards = {"a": float(self.cues["b"]), "b": float(self.cues["a"])}
        observations, _, *rest = super().step(actions)
        return observations, rewards, *rest
