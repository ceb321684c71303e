"""Steps a second of Cleanup with 5 random agents and all their observations, on one thread."""

from collections.abc import Callable

import numpy as np
from measuring import machine, median_seconds

from rllib_evo import parallel_env
from rllib_evo.cli.terminal import print_table

AGENTS, STEPS = 5, 1000


def batched(size: int) -> Callable[[], None]:
    worlds = parallel_env("cleanup", num_agents=AGENTS).batched(size, None)
    actions = np.random.default_rng(0).integers(9, size=(STEPS, 1, size, AGENTS))

    def play() -> None:
        for index in range(size):
            worlds.reset(index, seed=index)
        for joint in actions:
            worlds.step(joint)

    return play


def with_dicts() -> Callable[[], None]:
    env, actions = (
        parallel_env("cleanup", num_agents=AGENTS),
        np.random.default_rng(0).integers(9, size=(STEPS, AGENTS)),
    )

    def play() -> None:
        env.reset(seed=0)
        for joint in actions.tolist():
            env.step(dict(zip(env.agents, joint, strict=True)))

    return play


def main() -> None:
    sizes = {"PettingZoo env": 1} | {f"batch of {size}": size for size in (8, 32, 256)}
    seconds = median_seconds({name: batched(n) if n > 1 else with_dicts() for name, n in sizes.items()}, rounds=5)
    print(f"Cleanup with {AGENTS} agents, one thread. {machine()}")
    print_table(["", "env steps a second"], [[name, f"{n * STEPS / seconds[name]:,.0f}"] for name, n in sizes.items()])


if __name__ == "__main__":
    main()
