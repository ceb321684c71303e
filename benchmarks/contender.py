"""One run of the race: train until the last mark, then score the policy as it stood at each mark.

Each library is imported inside its own function, so that no contender pays for another's.
"""

import copy
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

EPISODES, FIRST_EPISODE_SEED = 10, 1_000_000
PEER_STEPS = 250
"""Between a peer's snapshots."""

Act = Callable[[np.ndarray], np.ndarray]
Training = Iterator[tuple[int, Callable[[], Act]]]
"""Now and then: the env steps so far, and how to build the policy of that moment."""


def zoo_settings(task: str, seed: int) -> dict[str, Any]:
    """RL Baselines3 Zoo's for MuJoCo. All else is each library's default."""
    return {"learning_starts": 10_000, "gamma": 0.9999 if task.startswith("Swimmer") else 0.99, "seed": seed}


def zoo_training(model: Any, snapshot: Callable[[], Any], restore: Callable[[Any], Any]) -> Training:
    """For a model with Stable-Baselines3's interface, given how to copy its actor and how to put a copy back."""

    def policy(actor: Any) -> Act:
        restore(actor)
        return lambda observation: model.predict(observation, deterministic=True)[0]

    while True:
        model.learn(PEER_STEPS, reset_num_timesteps=False)
        yield model.num_timesteps, partial(policy, snapshot())


def sbx_sac(task: str, seed: int, _: ExitStack) -> Training:
    import sbx

    model = sbx.SAC("MlpPolicy", task, **zoo_settings(task, seed))
    return zoo_training(model, lambda: model.policy.actor_state, partial(setattr, model.policy, "actor_state"))


def sb3_td3(task: str, seed: int, _: ExitStack) -> Training:
    import stable_baselines3
    from stable_baselines3.common.noise import NormalActionNoise

    zeros = np.zeros(gym.make(task).action_space.shape)
    noise = NormalActionNoise(zeros, zeros + 0.1)
    model = stable_baselines3.TD3("MlpPolicy", task, action_noise=noise, device="cpu", **zoo_settings(task, seed))
    return zoo_training(model, lambda: copy.deepcopy(model.actor.state_dict()), model.actor.load_state_dict)


def rllib_sac(task: str, seed: int, stack: ExitStack) -> Training:
    """At the settings of RLlib's tuned example for HalfCheetah."""
    import torch
    from ray.rllib.algorithms.sac import SACConfig

    from rllib_evo.experiment.execution.connection import quiet_ray

    stack.enter_context(quiet_ray())
    replay = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 100_000, "alpha": 0.6, "beta": 0.4}
    algorithm = (
        SACConfig()
        .environment(task)
        .training(actor_lr=3e-4, critic_lr=3e-4, alpha_lr=3e-4, initial_alpha=1.001, tau=0.005, n_step=1)
        .training(train_batch_size_per_learner=256, target_network_update_freq=1, replay_buffer_config=replay)
        .training(num_steps_sampled_before_learning_starts=10_000)
        .rl_module(model_config={"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"})
        .reporting(min_sample_timesteps_per_iteration=PEER_STEPS // 5)
        .debugging(seed=seed)
        .build_algo()
    )

    def policy(weights: Any) -> Act:
        (module := algorithm.get_module()).set_state(weights)

        def act(observation: np.ndarray) -> np.ndarray:
            outputs = module.forward_inference({"obs": torch.tensor(observation[None], dtype=torch.float32)})
            draws = module.get_inference_action_dist_cls().from_logits(outputs["action_dist_inputs"])
            return draws.to_deterministic().sample()[0].detach().numpy()

        return act

    while True:
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
        yield int(steps), partial(policy, copy.deepcopy(algorithm.get_module().get_state()))


def ours(name: str, task: str, seed: int, stack: ExitStack) -> Training:
    """On its defaults."""
    from rllib_evo.experiment.execution.connection import quiet_ray
    from rllib_evo.registry import ALGORITHMS

    stack.enter_context(quiet_ray())
    algorithm = ALGORITHMS[name](config={"env": task, "seed": seed})
    while True:
        steps = algorithm.train()["timesteps_total"]
        yield steps, partial(getattr, algorithm.get_policy(), "act")


PEERS = {"SBX SAC": sbx_sac, "SB3 TD3": sb3_td3, "RLlib SAC": rllib_sac}


def score(task: str, act: Act) -> float:
    env, total = gym.make(task), 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=FIRST_EPISODE_SEED + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += float(reward)
    return total / EPISODES


def cpu_seconds() -> float:
    return sum(sum(each.cpu_times()[:4]) for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


def run(name: str, task: str, seed: int, marks: list[int], start: float) -> dict[str, Any]:
    """A mark gets the last policy that was ready before it."""
    standing = {}
    with ExitStack() as stack:
        for steps, policy in PEERS.get(name, partial(ours, name))(task, seed, stack):
            if (seconds := time.time() - start) > marks[-1]:
                break
            standing |= {mark: (steps, policy) for mark in marks if seconds <= mark}
        cpu_share = cpu_seconds() / seconds  # well under 1 if other work took the core
        curve = [[mark, steps, round(score(task, policy()), 1)] for mark, (steps, policy) in sorted(standing.items())]
    return {"cpu_share": round(cpu_share, 2), "curve": curve}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(run(**json.loads(sys.argv[1]))))
