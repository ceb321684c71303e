"""TD3's steps a second against Stable-Baselines3's, at that library's settings, on one thread."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import stable_baselines3
import torch
from measuring import machine, median_seconds

from rllib_evo import TD3Config
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo.networks.hardware import Precision, has_native_bfloat16

ENV, OBSERVATION_SIZE, ACTION_SIZE = "HalfCheetah-v5", 17, 6
HIDDENS, BATCH, WARM_UP = [400, 300], 256, 100
STEPS = 200
"""In each round. Our episodes are cut to this length, since a training step ends with its episode."""


def ours(precision: Precision) -> Callable[[], object]:
    config = (
        TD3Config()
        .environment(ENV)
        .training(
            model_config={"fcnet_hiddens": HIDDENS, "fcnet_activation": "relu"},
            critic_activation="relu",
            critic_layer_norm=False,
            normalize_observations=False,
            normalize_rewards=False,
            n_step=1,
            exploration_noise=0.1,
            exploration_correlation=0,
            saturation_penalty=0,
            lr=1e-3,
            tau=0.005,
            train_batch_size=BATCH,
            replay_buffer_config={"capacity": 1_000_000},
            num_steps_sampled_before_learning_starts=WARM_UP,
            rollout_fragment_length=1,
            critic_update_ratio=1,
            max_episode_steps=STEPS,
            precision=precision,
            seed=0,
        )
    )
    return config.build_algo().training_step


def matrix_products(dtype: torch.dtype) -> Callable[[], None]:
    """Only the products that STEPS steps need: a critic update each, and an actor update every second."""

    def of(sizes: list[int], *, to_inputs: bool = False, to_weights: bool = False) -> list[tuple[torch.Tensor, ...]]:
        pairs = []
        for depth, (inputs, outputs) in enumerate(pairwise(sizes)):
            x, weight, grad = (
                torch.randn(shape, dtype=dtype) for shape in [(BATCH, inputs), (outputs, inputs), (BATCH, outputs)]
            )
            pairs += (
                [(x, weight.T)] + [(grad.T, x)] * to_weights + [(grad, weight)] * (to_inputs or to_weights * depth > 0)
            )
        return pairs

    actor, critic = [OBSERVATION_SIZE, *HIDDENS, ACTION_SIZE], [OBSERVATION_SIZE + ACTION_SIZE, *HIDDENS, 1]
    critic_update = of(actor) + 2 * of(critic) + 2 * of(critic, to_weights=True)
    actor_update = of(actor, to_weights=True) + of(critic, to_inputs=True)

    def multiply() -> None:
        for left, right in (2 * critic_update + actor_update) * (STEPS // 2):
            torch.mm(left, right)

    return multiply


def main() -> None:
    peer = stable_baselines3.TD3("MlpPolicy", ENV, device="cpu", seed=0)
    assert (peer.batch_size, peer.learning_starts, peer.policy.net_arch) == (BATCH, WARM_UP, HIDDENS)
    precisions: list[Precision] = ["float32", "bfloat16"] if has_native_bfloat16("cpu") else ["float32"]
    with quiet_ray():
        contenders = {"Stable-Baselines3": partial(peer.learn, STEPS, reset_num_timesteps=False)}
        for precision in precisions:
            contenders[f"ours, {precision}"] = ours(precision)
            contenders[f"products alone, {precision}"] = matrix_products(getattr(torch, precision))
        seconds = median_seconds(contenders, rounds=9)

    print(f"TD3 on {ENV}, one thread. {machine()}")
    print_table(
        ["", "ms a step", "steps a second", "against Stable-Baselines3"],
        [
            [name, f"{1e3 * taken / STEPS:.2f}", f"{STEPS / taken:.1f}", f"{seconds['Stable-Baselines3'] / taken:.2f}x"]
            for name, taken in seconds.items()
        ],
    )
    if "bfloat16" not in precisions:
        print("bfloat16 was not timed: this CPU only emulates it.")


if __name__ == "__main__":
    main()
