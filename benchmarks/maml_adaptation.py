"""The return after each adaptation step of a MAML run, on given tasks or on new ones."""

import argparse

import gymnasium as gym
import numpy as np

import rllib_evo
from rllib_evo.cli.terminal import print_table
from rllib_evo.envs.meta.tasks import draw_tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("env")
    parser.add_argument("--tasks", type=float, nargs="+", help="A row for each. By default, one row for new tasks.")
    parser.add_argument("--repeats", type=int, default=40, help="Adaptations in each row.")
    parser.add_argument("--episodes", type=int, help="For each step. By default, as in training.")
    arguments = parser.parse_args()
    policy, env, rows = rllib_evo.load_policy(arguments.run, latest=True), gym.make(arguments.env), []
    for given in arguments.tasks or [None]:
        tasks = draw_tasks(env, arguments.repeats, seed=0) if given is None else [given] * arguments.repeats
        returns = [
            policy.adapt(env, 3, task=task, episodes=arguments.episodes, seed=i).returns for i, task in enumerate(tasks)
        ]
        means, errors = np.mean(returns, 0), np.std(returns, 0, ddof=1) / np.sqrt(len(tasks))
        rows.append(
            [str(given or "new"), *(f"{mean:.1f} +/- {error:.1f}" for mean, error in zip(means, errors, strict=True))]
        )
    print("Mean return and its standard error.")
    print_table(["task", *(f"step {step}" for step in range(4))], rows)


if __name__ == "__main__":
    main()
