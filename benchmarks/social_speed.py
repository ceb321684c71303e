"""A whole PPO iteration on Cleanup with 5 agents, against stock RLlib's with the same networks and settings."""

import argparse
from typing import Any

from measuring import machine, median_seconds
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_evo import BaselineModule, MOAConfig, SCMConfig, SocialBaselineConfig
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray

AGENTS, BATCH, OUR_ENVS = 5, 8192, 64
CONFIGS = {kind.algorithm_name: kind for kind in (SocialBaselineConfig, MOAConfig, SCMConfig)}
SMALL = {
    "conv_filters": [],
    "fcnet_hiddens": [64, 64],
    "fcnet_activation": "relu",
    "use_lstm": False,
    "max_seq_len": 32,
}
NETWORKS: dict[str, dict[str, Any]] = {
    "small": {"view": "kinds", "model": SMALL, "epochs": 1},  # that of experiments/cleanup_*.yaml
    "published": {"view": "colours", "model": {"max_seq_len": 20}, "epochs": 10},
}


def build(config: Any, envs: int, network: dict[str, Any]) -> Any:
    config.environment("cleanup_env", env_config={"num_agents": AGENTS, "view": network["view"]}).debugging(seed=0)
    config.training(train_batch_size=BATCH, minibatch_size=BATCH // 4, num_epochs=network["epochs"], lr=1e-4)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=envs).build_algo()


def stock(network: dict[str, Any], envs: int) -> Any:
    agents = {f"agent-{index}" for index in range(AGENTS)}
    config = PPOConfig().multi_agent(policies=agents, policy_mapping_fn=lambda agent, *rest, **more: agent)
    return build(
        config.rl_module(rl_module_spec=RLModuleSpec(BaselineModule, model_config=network["model"])), envs, network
    )


def ours(network: dict[str, Any], kind: Any, precision: str, cpus: int) -> Any:
    settings = {"model_config": network["model"], "precision": precision, "num_cpus_for_main_process": cpus}
    settings |= {} if kind is SocialBaselineConfig else {"moa_use_lstm": network["model"].get("use_lstm", True)}
    return build(kind().update_from_dict(settings), OUR_ENVS, network)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", choices=NETWORKS, default="small")
    parser.add_argument("--stock-envs", type=int, nargs="+", default=[8, 32, 128, 512])
    parser.add_argument("--algorithms", choices=CONFIGS, nargs="+", default=list(CONFIGS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    network, variants = NETWORKS[arguments.network], [("float32", 1), ("auto", 1), ("auto", 2)]
    with quiet_ray():
        contenders: dict[Any, Any] = {
            ("stock PPO", envs, "float32", 1): stock(network, envs) for envs in arguments.stock_envs
        }
        for kind in (CONFIGS[name] for name in arguments.algorithms):
            contenders |= {(kind.algorithm_name, OUR_ENVS, *each): ours(network, kind, *each) for each in variants}
        seconds: dict[Any, float] = median_seconds(
            {key: each.train for key, each in contenders.items()}, arguments.rounds
        )

    best = min(each for key, each in seconds.items() if key[0] == "stock PPO")
    print(f"One iteration of {BATCH:,} steps. Ours includes its report episodes. {machine()}")
    rows = [[*map(str, key), f"{each:.2f}", f"{best / each:.1f}x"] for key, each in seconds.items()]
    print_table(["", "envs", "precision", "CPUs", "seconds", "against stock at its best"], rows)


if __name__ == "__main__":
    main()
