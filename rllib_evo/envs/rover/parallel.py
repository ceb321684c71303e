"""One field of rovers as a PettingZoo parallel env."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from rllib_evo.envs.rover.fields import Fields
from rllib_evo.envs.rover.kernels import OBSERVATION_SIZE
from rllib_evo.envs.rover.options import Options
from rllib_evo.envs.teams import TEAM_REWARD

ByAgent = dict[str, Any]

_PICTURE_SIZE = 384
_GROUND, _WAITING, _OBSERVED, _ROVER = (245, 242, 235), (230, 140, 40), (60, 170, 90), (40, 80, 200)


class RoverDomain(ParallelEnv):
    metadata = {"name": "rllib_evo_rover", "render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, options: Options) -> None:
        self._options, self.field, self.render_mode = options, Fields(options, size=1), options.render_mode
        self.possible_agents = options.agents
        self.agents: list[str] = []
        high = np.array([options.num_agents, *[1] * (OBSERVATION_SIZE - 1)], np.float32)
        self.observation_spaces = {agent: Box(-1, high) for agent in self.possible_agents}
        self.action_spaces = {agent: Box(-1, 1, (2,), np.float32) for agent in self.possible_agents}
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def batched(self, size: int, max_episode_steps: int | None) -> Fields:
        return Fields(self._options, size, max_episode_steps)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.field.reset(0, int(self._rng.integers(2**63)) if seed is None else seed)
        self.agents = self.possible_agents.copy()
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("No episode is under way. Call `reset`.")
        agents, field = self.agents, self.field
        if wrong := [agent for agent in agents if np.shape(actions.get(agent, ())) != (2,)]:
            raise ValueError(f"`{wrong[0]}` needs an action of 2 numbers, not {actions.get(wrong[0])!r}.")
        if not np.isfinite(joint := np.array([[actions[agent] for agent in agents]], np.float32)).all():
            raise ValueError("A rover's action is not finite.")
        step = field.step([joint])
        is_over, terminated = not field.present.any(), bool(step.terminated.any())
        self.agents = [] if is_over else agents
        return (
            self._observations(),
            dict(zip(agents, step.rewards[0].tolist(), strict=True)),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, is_over and not terminated),
            {agent: {TEAM_REWARD: float(field.team_rewards[0]), **field.info(0)[1]} for agent in agents},
        )

    def render(self) -> np.ndarray:
        """Points of interest are orange until they are observed. A rover's dot shows its heading."""
        state, radius = self.field.state, self._options.radius
        axis = np.linspace(-radius - 1, self._options.field_size + radius, _PICTURE_SIZE)
        picture = np.full((_PICTURE_SIZE, _PICTURE_SIZE, 3), _GROUND, float)

        def paint(centre: np.ndarray, size: float, colour: tuple[int, ...], opacity: float = 1) -> None:
            inside = np.hypot(axis - centre[0], axis[::-1, None] - centre[1]) < size
            picture[inside] += opacity * (colour - picture[inside])

        for poi, is_remaining in zip(state.pois[0], state.remaining[0], strict=True):
            paint(poi, radius, _WAITING if is_remaining else _OBSERVED, 0.2)
            paint(poi, 0.5, _WAITING if is_remaining else _OBSERVED)
        for rover, angle in zip(state.rovers[0], 2 * np.pi * state.headings[0], strict=True):
            paint(rover, 0.45, _ROVER)
            paint(rover + 0.25 * np.array([np.cos(angle), np.sin(angle)]), 0.14, _GROUND)
        return picture.astype(np.uint8)

    def _observations(self) -> ByAgent:
        return dict(zip(self.possible_agents, self.field.state.observations[0].copy(), strict=True))
