"""Many fields of rovers, stepped together."""

from collections.abc import Sequence

import numpy as np

from rllib_evo.envs.batches import Envs, Step
from rllib_evo.envs.rover import kernels
from rllib_evo.envs.rover.options import Options


class Fields(Envs):
    def __init__(self, options: Options, size: int, max_episode_steps: int | None = None) -> None:
        self._options, self._episode_length = (
            options,
            min(options.episode_length, max_episode_steps or options.episode_length),
        )
        self.rules = kernels.Rules(
            options.coupling,
            float(options.radius),
            sensor_range=10.0 * options.field_size,
            senses_density=options.sensor == "density",
            local_weight=float(options.reward != "global"),
            global_weight=kernels.GLOBAL_PAYMENT * (options.reward != "local"),
        )
        rovers, pois = (size, options.num_agents), (size, options.num_pois)
        observations = np.zeros((*rovers, kernels.OBSERVATION_SIZE), np.float32)
        places = np.zeros((*rovers, 2)), np.zeros(rovers), np.zeros(rovers), np.zeros((*pois, 2))
        self.state = kernels.State(*places, np.zeros(pois, bool), observations)
        super().__init__(options.agents, [list(range(options.num_agents))], [observations])

    def _reset(self, index: int, seed: int) -> None:
        state = self.state
        state.rovers[index], state.pois[index] = self._options.start(np.random.default_rng(seed))
        state.headings[index] = state.speeds[index] = 0
        state.remaining[index] = self.present[index] = True
        kernels.sense(state, self.rules, index)

    def _step(self, actions: Sequence[np.ndarray]) -> Step:
        acted, rewards = self.present.copy(), np.zeros(self.present.shape)
        is_running, joint = acted[:, 0], np.array(actions[0], np.float32, order="C")
        if not np.isfinite(joint[is_running[: len(joint)]]).all():
            raise ValueError("A rover's action is not finite.")
        before = self.state.remaining.mean(1)
        kernels.step(self.state, self.rules, np.flatnonzero(is_running), joint, rewards)
        all_observed = is_running & ~self.state.remaining.any(1)
        is_over = all_observed | (is_running & (self.lengths + 1 >= self._episode_length))  # with this step
        self.present[is_over] = False
        self.team_rewards[:] = before - self.state.remaining.mean(1)
        return Step(acted, rewards, rewards, acted & all_observed[:, None])

    def info(self, index: int) -> tuple[dict[str, float], dict[str, float]]:
        return {}, {"observed_share": float(1 - self.state.remaining[index].mean())}
