"""A population's rollouts against a loop with a torch call for each step, on one thread."""

from itertools import pairwise

import numpy as np
import torch
from measuring import machine, median_seconds
from torch import nn

from rllib_evo.acting.episodes import play
from rllib_evo.acting.mlp_policy import MLPPolicy, actor_layout
from rllib_evo.cli.terminal import print_table
from rllib_evo.envs.sources import find_source
from rllib_evo.learning.replay import columns
from rllib_evo.search.gaussian import Gaussian

ENV, POPULATION, EPISODE_LENGTH = "HalfCheetah-v5", 10, 1000


def microseconds_a_step(hiddens: list[int]) -> dict[str, float]:
    env, rng = find_source(ENV)({}), np.random.default_rng(0)
    spaces = env.observation_space, env.action_space
    layout = actor_layout(*spaces, hiddens, "tanh")
    genomes = Gaussian(layout.initial_parameters(rng), np.full(layout.num_parameters, 1e-3)).sample(POPULATION, rng)
    network = nn.Sequential(*(part for sizes in pairwise(layout.sizes) for part in (nn.Linear(*sizes), nn.Tanh())))

    def ours() -> list[np.ndarray]:
        return [play(env, MLPPolicy(*spaces, hiddens, "tanh", genome), seed=0)[1] for genome in genomes]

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
