"""A whole PPO iteration on Cleanup with 5 agents, against stock RLlib's, on one thread."""

from itertools import product
from typing import Any

from measuring import machine, median_seconds
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_evo import BaselineModule, MOAConfig, SCMConfig, SocialBaselineConfig
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.connection import quiet_ray
from rllib_evo.learning.hardware import has_native_bfloat16

AGENTS, BATCH = 5, 8000
TRAINING = {"train_batch_size": BATCH, "minibatch_size": BATCH // 4, "num_epochs": 10, "lr": 1e-4}


def build(config: Any, envs: int) -> Any:
    config.environment("cleanup_env", env_config={"num_agents": AGENTS}).debugging(seed=0)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=envs).training(**TRAINING).build_algo()


def stock() -> PPOConfig:
    agents = {f"agent-{index}" for index in range(AGENTS)}
    config = PPOConfig().multi_agent(policies=agents, policy_mapping_fn=lambda agent, *rest, **more: agent)
    return config.rl_module(rl_module_spec=RLModuleSpec(BaselineModule, model_config={"max_seq_len": 20}))


def main() -> None:
    """RLlib steps 1 env at a time by default, we 8, and our experiment files 32."""
    precisions = ["float32", "bfloat16"] if has_native_bfloat16("cpu") else ["float32"]
    configs = {("stock PPO", "float32", envs): stock() for envs in (1, 32)}
    for kind, precision in product((SocialBaselineConfig, MOAConfig, SCMConfig), precisions):
        configs[kind.algorithm_name, precision, 32] = kind().training(precision=precision)
    configs["SocialBaseline", "float32", 8] = SocialBaselineConfig().training(precision="float32")
    with quiet_ray():
        contenders: dict[Any, Any] = {key: build(config, envs=key[2]).train for key, config in configs.items()}
        seconds: dict[Any, float] = median_seconds(contenders, rounds=3)

    rows = []
    for (name, precision, envs), each in seconds.items():
        speed_ups = [f"{seconds['stock PPO', 'float32', count] / each:.2f}x" for count in (1, 32)]
        cost = each / seconds["SocialBaseline", precision, 32]
        rows.append([name, precision, str(envs), f"{each:.1f}", *speed_ups, f"{cost:.2f}x"])
    print(f"One iteration of {BATCH:,} steps and 10 epochs, one thread. Ours includes its report episodes. {machine()}")
    print_table(["", "precision", "envs", "seconds", "against stock, 1 env", "32 envs", "cost over the baseline"], rows)
    if len(precisions) == 1:
        print("bfloat16 was not timed: this CPU only emulates it.")


if __name__ == "__main__":
    main()
