"""A population's rollouts against a loop with a torch call for each step, on one thread."""

from itertools import pairwise

import numpy as np
import torch
from measuring import machine, median_seconds
from torch import nn

from rllib_evo.cli.terminal import print_table
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.sources import find_source
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.numpy_mlp import StackedMLP
from rllib_evo.rollout.loop import rollout
from rllib_evo.rollout.replay import consecutive_transitions
from rllib_evo.search.gaussian import Gaussian
from rllib_evo.updates.transitions import columns

ENV, POPULATION, EPISODE_LENGTH = "HalfCheetah-v5", 10, 1000


def microseconds_a_step(hiddens: list[int]) -> dict[str, float]:
    env, rng = find_source(ENV)({}), np.random.default_rng(0)
    envs = EnvPool(env, form="flat").batch(1)
    layout = Layout((*env.observation_space.shape, *hiddens, *env.action_space.shape), "tanh")
    genomes = Gaussian(layout.initial_parameters(rng), np.full(layout.num_parameters, 1e-3)).sample(POPULATION, rng)
    network = nn.Sequential(*(part for sizes in pairwise(layout.sizes) for part in (nn.Linear(*sizes), nn.Tanh())))

    def rows_of(genome: np.ndarray) -> np.ndarray:
        mlp = StackedMLP(layout, genome[None].astype(np.float32))
        trajectories = rollout(envs, lambda envs: [{"actions": np.tanh(mlp(envs.observations[0]))}], [0])
        return consecutive_transitions(trajectories, 0, EPISODE_LENGTH)

    def ours() -> list[np.ndarray]:
        return list(map(rows_of, genomes))

    def torch_loop() -> None:
        for genome in genomes:
            nn.utils.vector_to_parameters(torch.from_numpy(genome), network.parameters())
            (observation, _), transitions, is_over = env.reset(seed=0), [], False
            while not is_over:
                with torch.no_grad():
                    action = network(torch.as_tensor(observation, dtype=torch.float32)).numpy()
                next_observation, reward, terminated, truncated, _ = env.step(action)
                transitions.append((observation, action, reward, terminated, next_observation))
                observation, is_over = next_observation, terminated or truncated

    recorded_actions = [list(columns(rows, layout.sizes[0]).action) for rows in ours()]

    def bare_env() -> None:
        for actions in recorded_actions:
            env.reset(seed=0)
            for action in actions:
                env.step(action)

    seconds = median_seconds({"torch": torch_loop, "ours": ours, "bare": bare_env}, rounds=9)
    return {name: 1e6 * taken / (POPULATION * EPISODE_LENGTH) for name, taken in seconds.items()}


def main() -> None:
    rows = []
    for hiddens in ([128, 128], [400, 300]):
        cost = microseconds_a_step(hiddens)
        ratios = cost["torch"] / cost["ours"], cost["ours"] / cost["bare"]
        rows.append([str(hiddens), *(f"{each:.0f}" for each in cost.values()), *(f"{each:.2f}x" for each in ratios)])
    print(f"Microseconds a step for {POPULATION} individuals on {ENV}, one thread. {machine()}")
    print_table(["actor", "torch loop", "ours", "bare env", "speed-up", "ours over bare"], rows)


if __name__ == "__main__":
    main()
