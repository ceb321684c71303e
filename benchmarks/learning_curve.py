"""Run an experiment file through the real command, once for each seed, and score the final checkpoints."""

import argparse

from measuring import machine, trained

from rllib_evo.cli.terminal import number, print_table
from rllib_evo.results.evaluation import evaluate


def run(file: str, seed: int, episodes: int, early: int, flags: list[str]) -> list[str]:
    with trained(file, seed, flags) as (folder, start, seconds, results):
        score = evaluate(folder, episodes=episodes, seed=0, latest=True)
    by_minute = {int(each["timestamp"] - start) // 60: each["episode_reward_mean"] for each in results}
    within = [each["episode_reward_mean"] for each in results if each["timesteps_total"] <= early]
    return [
        str(seed),
        f"{seconds:.0f}",
        f"{results[-1]['timesteps_total']:,}",
        f"{number(score['return_mean'])} +/- {number(score['return_std'])}",
        number(within[-1]) if within else "-",
        "  ".join(map(number, by_minute.values())),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `rllib train`.")
    parser.add_argument("file")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--early", type=int, default=100_000, help="Show the last return within these env steps too.")
    arguments, flags = parser.parse_known_args()
    rows = [run(arguments.file, seed, arguments.episodes, arguments.early, flags) for seed in arguments.seeds]
    print(f"{arguments.file}. {machine()}")
    final, early = f"return over {arguments.episodes} new episodes", f"reported within {arguments.early:,} steps"
    print_table(["seed", "wall seconds", "steps", final, early, "reported, by minute"], rows)


if __name__ == "__main__":
    main()
