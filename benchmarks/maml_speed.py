"""MAML's iteration against a plain loop, its sampling against the bare simulator, and how its cost grows."""

from functools import partial
from itertools import pairwise

import gymnasium as gym
import mujoco
import numpy as np
import torch
from measuring import MIB, machine, median_seconds, peak_bytes_of
from torch import Tensor, nn
from torch.distributions import Normal

import rllib_evo
from rllib_evo.algorithms.maml.maml import MAML
from rllib_evo.algorithms.maml.runner import MAMLRunner
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo.updates.advantages import discounted_sums, linear_values
from rllib_evo.updates.ppo import clipped_policy_loss

SIZES = [(20, 1), (200, 1), (20, 3), (20, 9)]
"""Tasks and inner steps."""
Weights = list[Tensor]
Batch = tuple[Tensor, Tensor, Tensor, Normal]


def build(env: str = "PointEnv", **settings: object) -> MAML:
    return rllib_evo.MAMLConfig().environment(env).training(seed=0, **settings).build_algo()


class PlainMAML:
    """The same algorithm on the same sizes, with a torch call for each env step and a graph for each task."""

    def __init__(self) -> None:
        self.env = gym.make("PointEnv", disable_env_checker=True)
        layers = [nn.Linear(*sizes) for sizes in pairwise([2, 64, 64, 2])]
        self.start = [*(each for layer in layers for each in layer.parameters()), nn.Parameter(torch.zeros(2))]
        self.adam = torch.optim.Adam(self.start, 1e-3)

    def policy(self, weights: Weights, x: Tensor) -> Normal:
        for index in (0, 2):
            x = nn.functional.linear(x, *weights[index : index + 2]).tanh()
        return Normal(nn.functional.linear(x, *weights[4:6]), weights[6].exp(), validate_args=False)

    @torch.no_grad()
    def sample(self, weights: Weights) -> Batch:
        steps = []
        for _ in range(10):
            (observation, _), is_over, time = self.env.reset(), False, 0
            while not is_over:
                action = self.policy(weights, torch.from_numpy(observation)).sample().numpy()
                next_observation, reward, terminated, truncated, _ = self.env.step(action)
                is_over = terminated or truncated
                steps.append((observation, action, reward, time, is_over))
                observation, time = next_observation, time + 1
        observations, actions, rewards, times, ends = map(np.array, zip(*steps, strict=True))
        returns = discounted_sums(rewards, 0.99 * ~ends)
        advantages = torch.tensor(returns - linear_values(observations, times, returns), dtype=torch.float32)
        observations, actions = torch.from_numpy(observations), torch.from_numpy(actions)
        return (
            observations,
            actions,
            (advantages - advantages.mean()) / advantages.std(),
            self.policy(weights, observations),
        )

    def loss(self, weights: Weights, batch: Batch, clip: float | None) -> tuple[Tensor, Tensor]:
        observations, actions, advantages, old = batch
        new = self.policy(weights, observations)
        log_ratios = (new.log_prob(actions) - old.log_prob(actions)).sum(1)
        losses = clipped_policy_loss(log_ratios, advantages, clip=clip) if clip else -log_ratios.exp() * advantages
        return losses.mean(), torch.distributions.kl_divergence(old, new).sum(1).mean()

    def adapted(self, batch: Batch, *, keep_graph: bool) -> tuple[Weights, Tensor]:
        loss, kl = self.loss(self.start, batch, None)
        gradients = torch.autograd.grad(loss, self.start, create_graph=keep_graph)
        return [weight - 0.1 * gradient for weight, gradient in zip(self.start, gradients, strict=True)], kl

    def training_step(self) -> None:
        batches = []
        for task in self.env.unwrapped.sample_tasks(20):
            self.env.unwrapped.set_task(task)
            before = self.sample(self.start)
            batches.append((before, self.sample(self.adapted(before, keep_graph=False)[0])))
        for _ in range(5):
            self.adam.zero_grad()
            for before, after in batches:
                weights, kl = self.adapted(before, keep_graph=True)
                ((self.loss(weights, after, 0.3)[0] + 5e-4 * kl) / len(batches)).backward()
            self.adam.step()


def against_a_plain_loop() -> None:
    ours = build()
    seconds = median_seconds({"plain": PlainMAML().training_step, "step": ours.training_step, "train": ours.train}, 5)
    print("Seconds for an iteration on the point task. `train()` also adapts to 10 held-out tasks.")
    cells = [
        *(f"{each:.2f}" for each in seconds.values()),
        *(f"{seconds['plain'] / seconds[k]:.1f}x" for k in ("step", "train")),
    ]
    print_table(["plain loop", "our training step", "our train()", "speed-up", "with the report"], [cells])


def against_the_simulator() -> None:
    ours, env = build("HalfCheetahDirection"), gym.make("HalfCheetahDirection").unwrapped
    sample = partial(MAMLRunner.adapt, ours.env_runner, ours.get_weights()["default_policy"], [1.0, -1.0] * 3, range(6))
    actions = np.concatenate([batch["actions"] for task in sample() for batch in task.batches]).clip(-1, 1)

    def simulate() -> None:
        for episode in actions.reshape(-1, 200, 6):
            env.reset()
            for action in episode:
                env.data.ctrl[:] = action
                mujoco.mj_step(env.model, env.data, env.frame_skip)

    seconds = median_seconds({"bare": simulate, "ours": sample}, 5)
    print("Microseconds a cheetah step. Ours includes advantages and the inner step.")
    cells = [
        *(f"{1e6 * each / len(actions):.1f}" for each in seconds.values()),
        f"{seconds['ours'] / seconds['bare']:.2f}x",
    ]
    print_table(["mj_step alone", "ours", "ours over bare"], [cells])


def train_once(index: int) -> None:
    tasks, steps = SIZES[index] if index >= 0 else (1, 1)
    with quiet_ray():
        build(meta_batch_size=tasks, inner_adaptation_steps=steps).training_step()


def growth(peaks: list[int]) -> None:
    contenders = {
        str(size): build(meta_batch_size=size[0], inner_adaptation_steps=size[1]).training_step for size in SIZES
    }
    seconds = median_seconds(contenders, 3).values()
    rows = [
        [str(tasks), str(steps), str(tasks * (steps + 1)), f"{taken:.2f}", f"{(peak - peaks[0]) / MIB:.0f}"]
        for (tasks, steps), taken, peak in zip(SIZES, seconds, peaks[1:], strict=True)
    ]
    print("A training step on the point task. Memory is the peak above that with one task.")
    print_table(["tasks", "inner steps", "batches", "seconds", "MiB"], rows)


def main() -> None:
    print(f"One thread. {machine()}")
    peaks = [peak_bytes_of(train_once, index) for index in range(-1, len(SIZES))]
    with quiet_ray():
        against_a_plain_loop()
        against_the_simulator()
        growth(peaks)


if __name__ == "__main__":
    main()
