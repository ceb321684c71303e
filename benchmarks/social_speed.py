"""A whole PPO iteration on Cleanup with 5 agents, against stock RLlib's, on one thread."""

from typing import Any

from measuring import machine, median_seconds
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_evo import BaselineModule, MOAConfig, SCMConfig, SocialBaselineConfig
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.running import quiet_ray
from rllib_evo.learning.hardware import has_native_bfloat16

AGENTS, ENVS, BATCH = 5, 8, 8000
TRAINING = {"train_batch_size": BATCH, "minibatch_size": BATCH // 4, "num_epochs": 10, "lr": 1e-4}


def build(config: Any) -> Any:
    config.environment("cleanup_env", env_config={"num_agents": AGENTS}).debugging(seed=0)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS).training(**TRAINING).build_algo()


def stock() -> PPOConfig:
    agents = {f"agent-{index}" for index in range(AGENTS)}
    config = PPOConfig().multi_agent(policies=agents, policy_mapping_fn=lambda agent, *rest, **more: agent)
    return config.rl_module(rl_module_spec=RLModuleSpec(BaselineModule, model_config={"max_seq_len": 20}))


def main() -> None:
    configs = {"stock PPO": stock()}
    for precision in ["float32", "bfloat16"] if has_native_bfloat16("cpu") else ["float32"]:
        for kind in (SocialBaselineConfig, MOAConfig, SCMConfig):
            configs[f"{kind.algorithm_name}, {precision}"] = kind().training(precision=precision)
    with quiet_ray():
        seconds = median_seconds({name: build(config).train for name, config in configs.items()}, rounds=3)

    print(f"One iteration of {BATCH:,} steps and 10 epochs, one thread. Ours includes its report episodes. {machine()}")
    baseline = seconds["SocialBaseline, float32"]
    print_table(
        ["", "seconds", "steps a second", "against stock PPO", "cost over the float32 baseline"],
        [
            [
                name,
                f"{each:.1f}",
                f"{BATCH / each:.0f}",
                f"{seconds['stock PPO'] / each:.2f}x",
                f"{each / baseline:.2f}x",
            ]
            for name, each in seconds.items()
        ],
    )
    if not has_native_bfloat16("cpu"):
        print("bfloat16 was not timed: this CPU only emulates it.")


if __name__ == "__main__":
    main()
